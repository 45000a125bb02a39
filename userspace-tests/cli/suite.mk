# SPDX-License-Identifier: MIT OR Apache-2.0
# The rdmafd command, but for `run`, which sockcheck and programs cover.

product := cli preload
deadline := 600

host-tests := unit
guest-tests := commands

unit.cargo := -p rdmafd-cli
unit.product := none
commands.command := PYTHONPATH=$(top)/userspace-tests/python python3 -m tap .

# The man pages and completions. The unit tests check that they are current.
generate::
	GENERATE=1 cargo test -q --release -p rdmafd-cli generated_files
