# SPDX-License-Identifier: MIT OR Apache-2.0
# One manual page covers the library, under the name of each function too.

links += $(foreach name,$(shell grep -o 'rdmafd_[a-z_]*' lib/capi/librdmafd.map),\
	librdmafd.3:$(MANDIR)/man3/$(name).3)
