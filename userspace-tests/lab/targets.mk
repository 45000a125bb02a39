# SPDX-License-Identifier: MIT OR Apache-2.0
# The targets that run in the lab. Their settings travel in the environment.

# Taken as typed: make must not expand the `$` of a shell command.
$(foreach name,CMD ARGS CASE,$(eval override export $(name) := $$(value $(name))))

lab := userspace-tests/lab

.PHONY: vm gdb test test-cpython soak list demo bench deb lint format generate
vm gdb test soak list:
	@$(lab)/enter.sh $(lab)/run.py $@

demo:
	@KERNEL="$${KERNEL:-stock}" $(lab)/enter.sh --demo $(lab)/run.py $@

test-cpython:
	@TEST=programs/cpython $(lab)/enter.sh $(lab)/run.py test

bench:
	@mkdir -p target/bench
	@SHARE="$${SHARE:-target/bench}" $(lab)/enter.sh $(lab)/run.py $@

deb:
	@$(lab)/enter.sh packaging/deb.sh target/deb

lint format generate:
	@$(lab)/enter.sh $(lab)/lint.sh $@
