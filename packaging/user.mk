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

SONAME := librdmafd.so.0
built := $(CARGO_TARGET_DIR)/release
built.cli := $(built)/rdmafd
built.capi := $(built)/librdmafd.so.$(VERSION)
built.preload := $(built)/librdmafd_preload.so

# cargo runs only when a source has changed, so that `sudo make install` after
# `make user` needs no Rust toolchain on root's PATH.
rust-sources := $(wildcard Cargo.toml Cargo.lock) \
	$(shell find lib uapi drivers -name target -prune -o -type f -print 2>/dev/null | \
		grep -E '\.(rs|toml|[chS]|map)$$')

$(built)/%.stamp: $(rust-sources)
	$(CARGO) build --release --manifest-path lib/$*/Cargo.toml
	@touch $@

$(built.cli): $(built)/cli.stamp ;
$(built.preload): $(built)/preload.stamp ;

# rustc gives a cdylib a version script of its own, which cannot name versions.
$(built.capi): $(built)/capi.stamp
	$(CC) -shared $(LDFLAGS) -o $@ -Wl,-soname,$(SONAME),--gc-sections,-z,defs,-z,relro,-z,now \
		-Wl,--version-script=lib/capi/librdmafd.map,--no-undefined-version,--strip-debug \
		-Wl,--whole-archive $(built)/librdmafd_capi.a -Wl,--no-whole-archive -pthread -ldl -lm

.PHONY: user user-clean
user: $(foreach part,$(parts),$(built.$(part)))

user-clean:
	rm -rf target
