/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The seam between the shim's C entry points and its Rust core.
 *
 * An entry point is in C only if Rust cannot write it: it is variadic, or
 * returns twice, or a thread may be cancelled in it.
 */
#ifndef RDMAFD_SHIM_H
#define RDMAFD_SHIM_H

/* Either would make the headers redefine the functions that are defined here. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <unistd.h>

/*
 * FORWARD(name) defines next_name(), which gives the function that the shim's
 * hides. It is looked up at load time, as dlsym is not safe in a signal handler
 * or after vfork, or earlier still if another library's constructor calls it.
 */
#define FORWARD(name)                                                       \
	static inline __typeof__(&name) next_##name(void)                   \
	{                                                                   \
		static void *_Atomic found;                                 \
		void *function = found;                                     \
		if (__builtin_expect(!function, 0))                         \
			found = function = dlsym(RTLD_NEXT, #name);         \
		return function;                                            \
	}                                                                   \
	__attribute__((constructor)) static void find_##name(void)          \
	{                                                                   \
		next_##name();                                              \
	}

#pragma GCC visibility push(hidden)

/* The process that called vfork on this thread, until it is seen to run again. */
extern __thread pid_t shim_vforker __attribute__((tls_model("initial-exec")));
bool shim_in_vfork_child(void);

/* What the core returns, besides a result or a negated errno. See call.rs. */
enum {
	SHIM_PASS = -5000,
	SHIM_BLOCK = -5001,
};

/* A system call that may block, and the core's record of what follows it. */
struct shim_call {
	long number;
	long arguments[3];
	uint64_t state[40];
};

/* How a transfer was asked for. See transfer.rs. */
enum {
	SHIM_SOCKET_CALL = 1 << 0,
	SHIM_VECTOR = 1 << 1,
	SHIM_REFUSED = 1 << 2,
};

long shim_send(struct shim_call *call, int fd, const void *data, size_t length, int flags, int how);
long shim_receive(struct shim_call *call, int fd, void *data, size_t length, int flags, int how);
long shim_accept(struct shim_call *call, int fd, struct sockaddr *peer, socklen_t *length, int flags,
		 bool refused);
long shim_connect(struct shim_call *call, int fd, const struct sockaddr *peer, socklen_t length,
		  bool refused);
long shim_resume(struct shim_call *call, long result);

bool shim_claims(int fd, bool refused);
bool shim_plausible(const void *start, size_t length);
bool shim_may_close(int fd);
void shim_duplicated(int fd, int copy);
void shim_rights_sent(const struct msghdr *message);
void shim_rights_received(const struct msghdr *message);
void shim_count_filter(int change);
size_t shim_environment_room(char *const *environment);
char *const *shim_environment(char *const *environment, char **room, size_t words);

#pragma GCC visibility pop

#endif
