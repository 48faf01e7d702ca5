from support.python_client import (  # noqa: F401
    checkout,
    connect,
    current_package,
    evaluator,
    package,
)
