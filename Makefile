# SPDX-License-Identifier: MIT OR Apache-2.0
# `make help` lists the targets. Kbuild holds the rules for the module itself.

MAKEFLAGS += --no-print-directory
.DELETE_ON_ERROR:
.DEFAULT_GOAL := module

# First, since it shields CMD from $(shell). The DKMS source tree has no lab.
-include userspace-tests/lab/targets.mk

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

include packaging/module.mk
include packaging/user.mk
include packaging/install.mk

.PHONY: help version clean
clean: module-clean user-clean

help:
	@cat packaging/help.txt

version:
	@echo $(VERSION)
