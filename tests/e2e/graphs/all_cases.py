"""Every case in one process, since importing torch takes seconds."""

import extension_cases  # noqa: F401
import graph_cases  # noqa: F401
import old_graph_cases  # noqa: F401
from runner import main

main()
