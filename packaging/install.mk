# SPDX-License-Identifier: MIT OR Apache-2.0
# Installs and uninstalls user space, both from one list.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
UDEVDIR ?= $(PREFIX)/lib/udev/rules.d

# $(call into,DIRECTORY,PATTERNS) gives entries for files that keep their names.
into = $(foreach file,$(wildcard $2),$(file):$1/$(notdir $(file)))
# $(call as,PATH,FILE) gives an entry for a file that is renamed.
as = $(addsuffix :$1,$(wildcard $2))

# Each entry is SOURCE:DESTINATION. A part adds its own in lib/PART/install.mk.
programs :=
links :=
files := $(call into,$(INCLUDEDIR),uapi/rdmafd.h $(parts:%=lib/%/include/*.h)) \
	$(call into,$(UDEVDIR),packaging/*.rules) \
	$(foreach n,1 3 4 5 7 8,$(call into,$(MANDIR)/man$n,$(parts:%=lib/%/man/*.$n)))
pkg-config :=

ifneq ($(filter cli,$(parts)),)
programs += $(built.cli):$(BINDIR)/rdmafd
files += $(call as,$(DATADIR)/bash-completion/completions/rdmafd,lib/cli/completions/rdmafd.bash) \
	$(call into,$(DATADIR)/zsh/site-functions,lib/cli/completions/_rdmafd) \
	$(call into,$(DATADIR)/fish/vendor_completions.d,lib/cli/completions/rdmafd.fish)
endif
ifneq ($(filter capi,$(parts)),)
files += $(built.capi):$(LIBDIR)/$(notdir $(built.capi))
links += $(SONAME):$(LIBDIR)/librdmafd.so
pkg-config := $(LIBDIR)/pkgconfig/rdmafd.pc
endif
ifneq ($(filter preload,$(parts)),)
files += $(built.preload):$(LIBDIR)/librdmafd-preload.so
endif
-include $(wildcard $(parts:%=lib/%/install.mk))

source = $(firstword $(subst :, ,$1))
destination = '$(DESTDIR)$(lastword $(subst :, ,$1))'
define newline


endef
# $(call each,ENTRIES,COMMAND) runs COMMAND SOURCE DESTINATION for each entry.
each = $(foreach entry,$1,$2 $(call source,$(entry)) $(call destination,$(entry))$(newline))
# Only root, installing for real, can and must tell the dynamic linker.
ldconfig = [ -n '$(DESTDIR)' ] || [ "$$(id -u)" != 0 ] || ldconfig

.PHONY: install uninstall
install: user
	$(call each,$(programs),install -D -m 755)
	$(call each,$(files),install -D -m 644)
	$(call each,$(links),ln -sf)
ifneq ($(pkg-config),)
	sed -e '/^#/d' -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' \
		-e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' packaging/rdmafd.pc.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(pkg-config)'
endif
	@$(ldconfig)

uninstall:
	$(foreach entry,$(programs) $(files) $(links) $(pkg-config),rm -f $(call destination,$(entry))$(newline))
	@$(ldconfig)
