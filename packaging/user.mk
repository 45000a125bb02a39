# SPDX-License-Identifier: MIT OR Apache-2.0
# Builds user space: the rdmafd command, librdmafd.so and the preload shim.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR

# The parts to build and install, each named for its directory under lib/.
PRODUCT ?= cli capi preload
ifneq ($(filter-out cli capi preload none,$(PRODUCT)),)
$(error PRODUCT='$(PRODUCT)' is unknown; use none, or some of cli, capi and preload)
endif
parts := $(patsubst lib/%/Cargo.toml,%,$(wildcard $(PRODUCT:%=lib/%/Cargo.toml)))

SONAME := librdmafd.so.1
built := $(CARGO_TARGET_DIR)/release
built.cli := $(built)/rdmafd
built.capi := $(built)/$(SONAME)
built.preload := $(built)/librdmafd-preload.so

# cargo runs only when a source has changed, so that `sudo make install` after
# `make user` needs no Rust toolchain on root's PATH.
rust-sources := $(wildcard Cargo.toml Cargo.lock) \
	$(shell find lib uapi drivers -name target -prune -o -type f -print 2>/dev/null | \
		grep -E '\.(rs|toml|[chS]|map)$$')

$(built)/%.stamp: $(rust-sources)
	$(CARGO) build --release --manifest-path lib/$*/Cargo.toml
	@touch $@

$(built.cli): $(built)/cli.stamp ;

# The C compiler links both libraries, from Rust static libraries: in a cdylib,
# rustc can neither version a symbol nor export one that is written in C.
CFLAGS ?= -O2
link = $(CC) -shared -fPIC -Wall -Wextra $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ -static-libgcc \
	-Wl,--gc-sections,--strip-debug,-z,defs,-z,relro,-z,now,-Bsymbolic-functions
whole = -Wl,--whole-archive $1 -Wl,--no-whole-archive -pthread -ldl -lm

$(built.capi): $(built)/capi.stamp packaging/user.mk
	$(link) -Wl,-soname,$(SONAME),--version-script=lib/capi/librdmafd.map,--no-undefined-version \
		$(wildcard lib/capi/src/*.c) $(call whole,$(built)/librdmafd_capi.a)

$(built.preload): $(built)/preload.stamp packaging/user.mk
	$(link) -Wl,--version-script=lib/preload/exports.map \
		$(wildcard lib/preload/src/*.c) $(call whole,$(built)/librdmafd_preload.a)

.PHONY: user user-clean
user: $(foreach part,$(parts),$(built.$(part)))

user-clean:
	rm -rf target
