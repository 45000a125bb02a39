# SPDX-License-Identifier: MIT OR Apache-2.0
# kbuild.sh has make read this after the kernel's own Makefile. It compiles the
# kernel's crates by the kernel's rules, with the configuration and the generated
# headers that the kernel was built with. Kconfig does not run, so nothing that is
# installed or missing here can change an option.

# The running kernel has the crates' code already. -Zno-codegen leaves their
# metadata as it would be, which --emit=metadata alone would not.
without-code := KBUILD_RUSTFLAGS='$(call escsq,$(KBUILD_RUSTFLAGS)) -Zno-codegen' OBJCOPY=: \
	cmd_objtool= cmd_gen_objtooldep= cmd_gendwarfksyms=

.PHONY: rust-metadata
rust-metadata:
ifdef CONFIG_X86
	$(Q)$(HOSTRUSTC) --edition=2021 -o scripts/generate_rust_target \
		$(srctree)/scripts/generate_rust_target.rs
	$(Q)scripts/generate_rust_target <include/config/auto.conf >scripts/target.json
endif
	$(Q)$(MAKE) $(build)=rust $(without-code) rust/kernel.o
