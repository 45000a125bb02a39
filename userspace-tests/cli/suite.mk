# SPDX-License-Identifier: MIT OR Apache-2.0
# The rdmafd command, but for `run`, which sockcheck and programs cover.

product := cli preload
deadline := 600

host-tests := unit monitoring.sh
guest-tests := commands

unit.cargo := -p rdmafd-cli
unit.product := none
monitoring.sh.product := none
commands.needs := promtool
commands.command := PYTHONPATH=$(top)/userspace-tests/python python3 -m tap .

# A guest has no network to fetch it from.
.PHONY: promtool
promtool:
	@./promtool.sh --version >/dev/null

# The man pages and completions. The unit tests check that they are current.
generate::
	GENERATE=1 cargo test -q --release -p rdmafd-cli generated_files
