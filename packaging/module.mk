# SPDX-License-Identifier: MIT OR Apache-2.0
# The out-of-tree build of rdmafd.ko. MO names a separate output directory.

KDIR ?= /lib/modules/$(shell uname -r)/build

# For the targets that compile nothing.
kbuild = $(MAKE) -C '$(KDIR)' M='$(CURDIR)' \
	$(shell grep -qsx CONFIG_CC_IS_CLANG=y '$(KDIR)/.config' && echo CC=clang) \
	$(shell grep -qsx CONFIG_LD_IS_LLD=y '$(KDIR)/.config' && echo LLVM=1)

.PHONY: module modules_install module-clean
module:
	+@packaging/kbuild.sh '$(KDIR)' M='$(CURDIR)' modules

# A distribution keeps its signing key to itself.
signing-key = $(shell sed -n 's/^CONFIG_MODULE_SIG_KEY="\(.*\)"/\1/p' '$(KDIR)/.config')
can-sign = $(or $(CONFIG_MODULE_SIG_KEY),$(filter pkcs11:% /%,$(signing-key)),$(wildcard $(KDIR)/$(signing-key)))

# As in the kernel, this installs what has been built, so root needs no Rust toolchain.
# Kbuild skips depmod if there is no System.map, and Debian's headers have none.
is-built = $(if $(filter module,$(MAKECMDGOALS)),,$(wildcard $(or $(MO),.)/rdmafd.ko))
modules_install: $(if $(is-built),,module)
	+@$(kbuild) $(if $(can-sign),,CONFIG_MODULE_SIG_ALL=) cmd_depmod=: modules_install
	@PATH="$$PATH:/usr/sbin:/sbin" depmod $(if $(INSTALL_MOD_PATH),-b '$(INSTALL_MOD_PATH)') \
		"$$(cat '$(KDIR)/include/config/kernel.release')"

module-clean:
	+@[ ! -f '$(KDIR)/Makefile' ] || $(kbuild) clean
