# SPDX-License-Identifier: MIT OR Apache-2.0
# The rules that keep the source readable; docs/architecture.md has the layers.

host-tests := imports
imports.command := PYTHONPATH=$(top)/userspace-tests/python python3 -m tap .
product := none
