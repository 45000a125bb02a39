/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The kernel's test harness, and main(). Each program includes this once. */
#ifndef SELFTESTS_HARNESS_H
#define SELFTESTS_HARNESS_H

#include <kselftest_harness.h>

#include "check.h"

/* Only a hang should reach this. Guests are emulated, and may share their processors. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT ((soaking() ? 900 : 240) * slowdown())

/* TEST() needs a constant timeout, so a program without set-up has an empty fixture. */
#define EMPTY_FIXTURE(name)	\
	FIXTURE(name) {};	\
	FIXTURE_SETUP(name) {}	\
	FIXTURE_TEARDOWN(name) {}

#define ASSERT_ERRNO(expected, call) ASSERT_EQ(expected, errno_of(call))
#define EXPECT_ERRNO(expected, call) EXPECT_EQ(expected, errno_of(call))

/* A run on TCP checks the test itself, which another kernel or provider does not change. */
static bool is_redundant(const char *variant)
{
	return !strncmp(variant, "tcp", 3) &&
	       (strcmp(setting("KERNEL"), "default") || strcmp(setting("PROVIDER"), "rxe"));
}

/* Turns CASE, a part of a test's full name, into the harness's -r options. */
static int run_matching(char *program, const char *part)
{
	static char *arguments[1024];
	struct __fixture_variant_metadata plain = { .name = "" }, *v;
	struct __fixture_metadata *f;
	struct __test_metadata *t;
	size_t count = 0;
	char *name;

	arguments[count++] = program;
	arguments[count++] = "-r";
	arguments[count++] = "";
	for (f = __fixture_list; f; f = f->next) {
		for (v = f->variant ?: &plain; v; v = v->next) {
			for (t = f->tests; t; t = t->next) {
				TRY(asprintf(&name, "%s%s%s.%s", f->name, *v->name ? "." : "",
					     v->name, t->name));
				if (!strstr(name, part) || is_redundant(v->name))
					continue;
				REQUIRE(count + 2 < ARRAY_SIZE(arguments));
				arguments[count++] = "-r";
				arguments[count++] = name;
			}
		}
	}
	return test_harness_run(count, arguments);
}

int main(int argc, char **argv)
{
	check_init();
	return argc == 1 ? run_matching(argv[0], getenv("CASE") ?: "") : test_harness_run(argc, argv);
}

#endif
