// SPDX-License-Identifier: MIT OR Apache-2.0
/* The variadic entry points, vfork, and those that start a program. */
#include "shim.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

FORWARD(fcntl64)
FORWARD(prctl)
FORWARD(syscall)
FORWARD(vfork)
FORWARD(execve)
FORWARD(execveat)
FORWARD(execvpe)
FORWARD(fexecve)
FORWARD(posix_spawn)
FORWARD(posix_spawnp)

/* Like the C library, these take as many arguments as any caller could have passed. */
#define ARGUMENTS(array, count, last)                   \
	long array[count];                              \
	va_list list;                                   \
	va_start(list, last);                           \
	for (int i = 0; i < (count); i++)               \
		array[i] = va_arg(list, long);          \
	va_end(list)

int fcntl64(int fd, int command, ...)
{
	ARGUMENTS(argument, 1, command);
	int result = next_fcntl64()(fd, command, argument[0]);

	if (result >= 0 && (command == F_DUPFD || command == F_DUPFD_CLOEXEC))
		shim_duplicated(fd, result);
	return result;
}

_Static_assert(sizeof(off_t) == sizeof(off64_t), "the shim is for 64-bit programs");
int fcntl(int fd, int command, ...) __attribute__((alias("fcntl64")));

/* A filter is counted before it exists, since it may bind other threads at once. */
#define COUNTING_FILTER(installs, call)                 \
	if (!(installs))                                \
		return call;                            \
	shim_count_filter(1);                           \
	long result = call;                             \
	if (result < 0)                                 \
		shim_count_filter(-1);                  \
	return result

int prctl(int option, ...)
{
	ARGUMENTS(a, 4, option);
	COUNTING_FILTER(option == PR_SET_SECCOMP, next_prctl()(option, a[0], a[1], a[2], a[3]));
}

static bool installs_filter(long number, int operation)
{
	if (number == SYS_seccomp)
		return operation == SECCOMP_SET_MODE_STRICT || operation == SECCOMP_SET_MODE_FILTER;
	return number == SYS_prctl && operation == PR_SET_SECCOMP;
}

long syscall(long number, ...)
{
	ARGUMENTS(a, 6, number);
	COUNTING_FILTER(installs_filter(number, a[0]),
			next_syscall()(number, a[0], a[1], a[2], a[3], a[4], a[5]));
}

__thread pid_t shim_vforker __attribute__((tls_model("initial-exec")));

bool shim_in_vfork_child(void)
{
	if (shim_vforker && shim_vforker == getpid())
		shim_vforker = 0;
	return shim_vforker;
}

/*
 * The child returns on its parent's stack, and would destroy a frame left here.
 * So the last call has to be a jump, whatever the compiler's flags.
 */
#if __has_attribute(musttail)
#define JUMP __attribute__((musttail)) return
#else
#define JUMP return
__attribute__((optimize("O2", "optimize-sibling-calls"), no_stack_protector))
#endif
pid_t vfork(void)
{
	if (!shim_vforker)
		shim_vforker = getpid();
	JUMP next_vfork()();
}

/*
 * Puts the shim and its settings back into @environment. The copy is on the
 * stack, because a vfork child has no other memory that exec would give back.
 */
#define KEEP_SHIM(environment)                                  \
	size_t words = shim_environment_room(environment);      \
	char *room[words + 1];                                  \
	environment = shim_environment(environment, room, words)

int execve(const char *path, char *const arguments[], char *const environment[])
{
	KEEP_SHIM(environment);
	return next_execve()(path, arguments, environment);
}

int execveat(int directory, const char *path, char *const arguments[], char *const environment[],
	     int flags)
{
	KEEP_SHIM(environment);
	return next_execveat()(directory, path, arguments, environment, flags);
}

int execvpe(const char *file, char *const arguments[], char *const environment[])
{
	KEEP_SHIM(environment);
	return next_execvpe()(file, arguments, environment);
}

int fexecve(int fd, char *const arguments[], char *const environment[])
{
	KEEP_SHIM(environment);
	return next_fexecve()(fd, arguments, environment);
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
		const posix_spawnattr_t *attributes, char *const arguments[],
		char *const environment[])
{
	KEEP_SHIM(environment);
	return next_posix_spawn()(pid, path, actions, attributes, arguments, environment);
}

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
		 const posix_spawnattr_t *attributes, char *const arguments[],
		 char *const environment[])
{
	KEEP_SHIM(environment);
	return next_posix_spawnp()(pid, file, actions, attributes, arguments, environment);
}

int execv(const char *path, char *const arguments[])
{
	return execve(path, arguments, environ);
}

int execvp(const char *file, char *const arguments[])
{
	return execvpe(file, arguments, environ);
}

/* Gathers the arguments up to the null one, which the environment follows if @has_environment. */
static int exec_list(__typeof__(&execve) exec, const char *path, const char *first, va_list rest,
		     bool has_environment)
{
	size_t count = 1;
	va_list ahead;

	va_copy(ahead, rest);
	for (const char *argument = first; argument; argument = va_arg(ahead, char *))
		count++;
	va_end(ahead);

	char *arguments[count];

	arguments[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		arguments[i] = va_arg(rest, char *);
	return exec(path, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, exec, has_environment)                                  \
	int name(const char *path, const char *first, ...)                      \
	{                                                                       \
		va_list rest;                                                   \
		va_start(rest, first);                                          \
		int result = exec_list(exec, path, first, rest, has_environment); \
		va_end(rest);                                                   \
		return result;                                                  \
	}

EXEC_LIST(execl, execve, false)
EXEC_LIST(execle, execve, true)
EXEC_LIST(execlp, execvpe, false)
