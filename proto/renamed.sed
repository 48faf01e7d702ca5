# Internal names that a release spelled otherwise. Only their bytes have to stay readable, so the
# lint renames them in the release's descriptors before it looks for breaking changes.
s/holding\.proto/helper.proto/g
s/([".])Holdings"/\1TrackedResources"/g
s/([".])Holding"/\1TrackedResource"/g
s/"holdings?"/"tracked"/g
s/([".])Surroundings"/\1ExecContext"/g
s/"name":"surroundings"/"name":"exec_context"/g
s/"surroundings"/"execContext"/g
s/([".])Door(Request|Response)([".])/\1JobSocket\2\3/g
s/"door(_d|D)irectory"/"runtime\1irectory"/g
s/"anchor/"subreaper/g
s/([".])Join"/\1AdmissionRequest"/g
s/([".])JoinRefusal"/\1AdmissionRefusal"/g
s/"name":"join"/"name":"admission_request"/g
s/"jsonName":"join"/"jsonName":"admissionRequest"/g
s/"join(_id|Id|_refusal|Refusal)"/"admission\1"/g
s/"joined"/"admitted"/g
s/"adopted"(,"number":4,[^}]*)"adopted"/"recovered"\1"recovered"/
