"""The warning about a named resource that matches nothing."""

WORDS = " matches nothing that Allstop has seen"


def warning_about(resource):
    return resource + WORDS


def unmatched(job):
    """The resources that the job's receipts warn of."""
    receipts = [part.get("receipt", {}) for part in job["parts"] + job["offNodeParts"]]
    warnings = [warning for receipt in receipts for warning in receipt.get("warnings", [])]
    return [warning.split(WORDS)[0] for warning in warnings if WORDS in warning]
