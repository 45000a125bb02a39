# SPDX-License-Identifier: MIT OR Apache-2.0
# The out-of-tree build of rdmafd.ko. MO names a separate output directory.

KDIR ?= /lib/modules/$(shell uname -r)/build

# A module must be built by the compiler family that built its kernel.
kbuild = $(MAKE) -C '$(KDIR)' M='$(CURDIR)' \
	$(shell grep -qsx CONFIG_CC_IS_CLANG=y '$(KDIR)/.config' && echo CC=clang) \
	$(shell grep -qsx CONFIG_LD_IS_LLD=y '$(KDIR)/.config' && echo LLVM=1)

.PHONY: module modules_install module-clean
module:
	@packaging/check-kernel.sh '$(KDIR)'
	+@$(kbuild) modules

# As in the kernel, this installs what has been built, so root needs no Rust toolchain.
is-built = $(if $(filter module,$(MAKECMDGOALS)),,$(wildcard $(or $(MO),.)/rdmafd.ko))
modules_install: $(if $(is-built),,module)
	+@$(kbuild) modules_install

module-clean:
	+@[ ! -f '$(KDIR)/Makefile' ] || $(kbuild) clean
