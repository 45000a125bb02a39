#!/bin/bash
# SPDX-License-Identifier: MIT OR Apache-2.0
# The interactive shell of `make vm`.
cd /src || exit
exec setsid --wait --ctty bash -i <>/dev/hvc0 >&0 2>&0
