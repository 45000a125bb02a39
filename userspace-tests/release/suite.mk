# SPDX-License-Identifier: MIT OR Apache-2.0
# Each release must keep working with today's module and library, and across the wire.

# The commit of each release. A new release needs only its commit here.
releases := f301b1d

c-programs := exchange
exchange.sources := exchange.c $(addprefix ../selftests/support/,check.c endpoint.c process.c)
exchange.cflags := -D_GNU_SOURCE -Wno-sign-compare
deadline := 600

define release-tests
guest-tests += programs-$1 modules-$1
two-guests += modules-$1
programs-$1.command := ./programs.sh $(out)/$1
programs-$1.needs := exchange user/$1 examples/$1
modules-$1.command := ./modules.sh $(out)/$1
modules-$1.needs := exchange user/$1 module/$1
endef
$(foreach release,$(releases),$(eval $(call release-tests,$(release))))

# These name no file, so they always run. build.sh returns at once when its cache has the part.
source/%:
	./build.sh $* source $(out)/$*/source

user/%: source/%
	./build.sh $* user $(out)/$*/user

module/%: source/%
	./build.sh $* module $(out)/$*/module-$(or $(KERNEL),default)

# The release's examples, compiled again as a user would after an upgrade.
examples/%: source/%
	for name in client server prefork; do \
		$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $(out)/$*/c-$$name \
			$(out)/$*/source/examples/$$name.c -lrdmafd || exit; \
	done
	./rebuild.sh $(out)/$*
