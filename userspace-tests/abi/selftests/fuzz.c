// SPDX-License-Identifier: MIT OR Apache-2.0
/* Seeded mutations of ioctl arguments and of tokens, among random socket calls, as an ordinary user. */
#include <time.h>

#include "support/harness.h"
#include "support/holder.h"
#include "support/ioctls.h"

#define ARENA (64 * KIB)

FIXTURE(fuzz) {
	/* Root's, and no part of the fuzzing. */
	struct pair bystander;
};

FIXTURE_SETUP(fuzz)
{
	self->bystander = pair_open(RDMA, 0);
	become(CAROL);
}

FIXTURE_TEARDOWN(fuzz)
{
	if (_metadata->exit_code)
		return;
	converse(&self->bystander);
	AWAIT(!module_info().memory_used && !module_info().pinned);
}

enum { LISTENER, NEAR, FAR, FRESH, COUNT };

/* An endpoint in each state, and what valid calls on them need. */
struct subjects {
	int fds[COUNT];
	struct rdmafd_address address;
	uint64_t holder, bystander;
	uint32_t handle;
	struct rdmafd_export export;
	/* All that a pointer argument can reach: it ends at a page with no access. */
	uint8_t *arena;
};

union argument {
	struct rdmafd_create create;
	struct rdmafd_token token;
	struct rdmafd_list list;
	struct rdmafd_events events;
	struct rdmafd_kill kill;
	struct rdmafd_allow allow;
	struct rdmafd_option option;
	struct rdmafd_io io;
	struct rdmafd_export export;
	struct rdmafd_attach attach;
	struct rdmafd_lease lease;
	struct rdmafd_buffer buffer;
	struct rdmafd_send_buffer send;
	uint32_t words[256];
};

/* A file or a socket, which may allow TCP, and then soon leaves it. */
static int create_any(int family)
{
	static const enum transport transports[] = { RDMA, RDMA_SOCKET, EITHER, EITHER, EITHER_SOCKET,
						     EITHER_SOCKET, EITHER_SOCKET };
	int fd = TRY(ep_create(transports[random_below(ARRAY_SIZE(transports))], family, 0));

	return switch_after(fd, random_below(2) ? 0 : random_size(ARENA));
}

static void subjects_open(struct subjects *s)
{
	struct rdmafd_buffer buffer = { .address = user_pointer(s->arena), .length = 8192 };
	struct rdmafd_attach attach = {};

	s->fds[LISTENER] = create_any(AF_INET);
	TRY(ep_bind(s->fds[LISTENER], local_address(AF_INET)));
	TRY(ep_listen(s->fds[LISTENER], 8));
	s->address = ep_local(s->fds[LISTENER]);
	s->fds[FAR] = create_any(AF_INET);
	TRY(ep_connect(s->fds[FAR], s->address));
	s->fds[NEAR] = attach.fd = TRY(ep_accept(s->fds[LISTENER], 0, NULL));
	s->fds[FRESH] = create_any(random_below(2) ? AF_INET : AF_INET6);
	if (!is_socket(s->fds[FAR]))
		s->export = ep_export(s->fds[FAR], RDMAFD_UNSET, 0);
	REQUIRE(!ioctl(attach.fd, RDMAFD_IOC_ATTACH, &attach) || errno == EBUSY);
	REQUIRE(!ioctl(attach.fd, RDMAFD_IOC_REGISTER, &buffer) || errno == EOPNOTSUPP);
	s->holder = attach.holder;
	s->handle = buffer.handle;
	for (int i = 0; i < COUNT; i++)
		set_nonblocking(s->fds[i], true);
}

static void subjects_close(struct subjects *s)
{
	token_call(RDMAFD_IOC_REVOKE, s->export.token, 0);
	for (int i = 0; i < COUNT; i++) {
		TRY(ep_set(s->fds[i], RDMAFD_OPT_CLOSE_WAIT, 0));
		close(s->fds[i]);
	}
}

/* An argument that is valid, or nearly, so that a mutation gets past the first check. */
static void plausible(const struct subjects *s, unsigned int command, int fd, union argument *a)
{
	uint64_t arena = user_pointer(s->arena);

	switch (command) {
	case RDMAFD_IOC_CREATE:
		a->create.family = AF_INET;
		if (random_below(2)) {
			a->create.flags = RDMAFD_ADOPT;
			a->create.socket = s->fds[random_below(COUNT)];
		}
		break;
	case RDMAFD_IOC_IMPORT:
	case RDMAFD_IOC_REVOKE:
		memcpy(a->token.token, s->export.token, RDMAFD_TOKEN_SIZE);
		break;
	case RDMAFD_IOC_LIST:
		a->list = (struct rdmafd_list){ arena, 0, 4, sizeof(struct rdmafd_status), 0, 0 };
		break;
	case RDMAFD_IOC_EVENTS:
		a->events = (struct rdmafd_events){ arena, 0, 4, sizeof(struct rdmafd_event), 0, 0, 0 };
		break;
	case RDMAFD_IOC_KILL:
		/* Most are refused, so that connections last. */
		a->kill.id = random_below(100) ? s->bystander : ep_status(s->fds[NEAR]).id;
		break;
	case RDMAFD_IOC_ALLOW:
		*(struct rdmafd_subnet *)s->arena = (struct rdmafd_subnet){
			.address = with_port(s->address, 0),
			.prefix = random_below(130),
		};
		a->allow = (struct rdmafd_allow){ .subnets = arena, .count = 1 };
		break;
	case RDMAFD_IOC_SET_OPTION:
	case RDMAFD_IOC_GET_OPTION:
		a->option = (struct rdmafd_option){
			.name = random_below(RDMAFD_OPT_SWITCH_AFTER + 2),
			.value = random_size(4 * MIB),
		};
		break;
	case RDMAFD_IOC_SEND:
	case RDMAFD_IOC_RECEIVE:
		a->io = (struct rdmafd_io){ .data = arena, .length = random_size(ARENA) };
		break;
	case RDMAFD_IOC_EXPORT:
		a->export.uid = RDMAFD_UNSET;
		break;
	case RDMAFD_IOC_ATTACH:
		a->attach.fd = fd;
		break;
	case RDMAFD_IOC_LEASE:
	case RDMAFD_IOC_INBOX:
	case RDMAFD_IOC_WAIT:
	case RDMAFD_IOC_CONSUME:
		a->lease = (struct rdmafd_lease){ .holder = s->holder, .direction = random_below(2) };
		break;
	case RDMAFD_IOC_REGISTER:
		a->buffer = (struct rdmafd_buffer){ .address = arena, .length = random_size(ARENA) };
		break;
	case RDMAFD_IOC_UNREGISTER:
		a->buffer.handle = s->handle;
		break;
	case RDMAFD_IOC_SEND_BUFFER:
		a->send = (struct rdmafd_send_buffer){ .handle = s->handle, .length = random_size(8192) };
		break;
	}
}

static uint32_t awkward_number(void)
{
	switch (random_below(5)) {
	case 0:
		return random_below(20);
	case 1:
		return -random_below(5);
	case 2:
		return (1U << random_below(32)) + random_below(3) - 1;
	case 3:
		return random_size(MIB);
	default:
		return random_bits();
	}
}

static void mutate(const struct subjects *s, unsigned int command, union argument *a)
{
	uint64_t arena = user_pointer(s->arena);
	uint64_t pointers[] = { 0, arena + 1, arena + ARENA - 7, arena + ARENA, -4096ULL, 1ULL << 63 };
	bool has_pointer = a->io.data == arena;

	for (int count = random_below(3); count; count--) {
		size_t word = random_below(_IOC_SIZE(command) / 4);

		if (has_pointer && word < 2) {
			a->io.data = pointers[random_below(ARRAY_SIZE(pointers))];
		} else if (random_below(4)) {
			a->words[word] = awkward_number();
		} else {
			a->words[word & ~1] = a->words[word | 1] = UINT32_MAX;
		}
	}
	if (command == RDMAFD_IOC_EVENTS)
		a->events.flags &= ~RDMAFD_EVENTS_WAIT;
}

static bool is_documented(int error)
{
	static const int errors[] = {
		E2BIG, EACCES, EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, EAGAIN, EALREADY, EBADF,
		EBUSY, ECONNABORTED, ECONNREFUSED, ECONNRESET, EFAULT, EINPROGRESS, EINTR, EINVAL,
		EISCONN, ENETUNREACH, ENOBUFS, ENODEV, ENOENT, ENOKEY, ENOMEM, ENOPROTOOPT, ENOSPC, ENOTCONN,
		ENOTSOCK, ENOTTY, EOPNOTSUPP, EPERM, EPIPE, EPROTOTYPE, ERANGE, ESTALE, ETIMEDOUT,
	};

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (errors[i] == error)
			return true;
	return false;
}

/* Only a signal ends RDMAFD_IOC_POLL, so that counts as its success. */
static int lend_thread(int fd, unsigned int command, union argument *argument)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct itimerspec often = { { 0, 1000000 * slowdown() }, { 0, 1000000 } };
	timer_t timer;
	int error;

	catch_signal(SIGUSR1, 0);
	TRY(timer_create(CLOCK_MONOTONIC, &event, &timer));
	TRY(timer_settime(timer, 0, &often, NULL));
	error = errno_of(ioctl(fd, command, argument));
	TRY(timer_delete(timer));
	errno = error;
	return error == EINTR ? 0 : -1;
}

/* TCP's own calls. A connection goes to this test's own listener or nowhere. */
static void try_socket_call(const struct subjects *s)
{
	int fd = s->fds[random_below(COUNT)], choice = random_below(100), result;
	struct rdmafd_address own = ep_status(fd).family == AF_INET6 ? mapped(s->address) : s->address;
	uint64_t value = awkward_number();

	if (choice < 1) {
		result = ep_disconnect(fd);
	} else if (choice < 4) {
		/* The listener's own port is taken. */
		result = ep_bind(fd, random_below(2) ? own : with_port(own, 0));
	} else if (choice < 6) {
		result = ep_listen(fd, value);
	} else if (choice < 14) {
		result = ep_connect(fd, own);
	} else if (choice < 20) {
		result = ep_accept(fd, 0, NULL);
		if (result >= 0) {
			TRY(ep_set(result, RDMAFD_OPT_LINGER, 0));
			close(result);
		}
	} else if (choice < 30) {
		result = setsockopt(fd, RDMAFD_SOL, random_below(2) * RDMAFD_SO_STATUS + random_below(28),
				    &value, random_below(4) ? sizeof(value) : random_below(sizeof(value)));
	} else if (choice < 31) {
		result = ep_send(fd, s->arena, 1, MSG_OOB);
	} else if (choice < 60) {
		result = write(fd, s->arena, random_size(ARENA));
	} else if (choice < 90) {
		result = read(fd, s->arena, random_size(ARENA));
	} else {
		/* This gives a link the time to come. */
		result = events_within(fd, POLLIN, 5);
	}
	if (result < 0 && !is_documented(errno))
		FAIL("socket call %d on descriptor %d: %m", choice, fd);
}

static bool try_once(struct subjects *s, const struct ioctl *call)
{
	unsigned int command = call->command, size = _IOC_SIZE(command);
	bool on_device = is_for_the_device(command) && (!is_for_a_file(command) || random_below(2));
	int fd = on_device ? device() : s->fds[random_below(COUNT)];
	union argument argument = {};
	int result;

	if (size) {
		plausible(s, command, fd, &argument);
		mutate(s, command, &argument);
		if (!random_below(20))
			size = random_below(sizeof(argument));
		if (command == RDMAFD_IOC_POLL)
			result = lend_thread(fd, with_size(command, size), &argument);
		else
			result = ioctl(fd, with_size(command, size), &argument);
	} else {
		bool takes_zero = command == RDMAFD_IOC_KICK || command == RDMAFD_IOC_SOCKET;

		/* Most shutdowns fail, so that connections last. */
		result = ioctl(fd, command, takes_zero ? random_below(2) : awkward_number());
	}
	if (result < 0) {
		if (!is_documented(errno))
			FAIL("%s on descriptor %d: %m", call->name, fd);
		/* No holder here posts frames, so this is as far as that call can get. */
		return command == RDMAFD_IOC_INBOX && errno == ENOENT;
	}
	if (command == RDMAFD_IOC_CREATE || command == RDMAFD_IOC_IMPORT || command == RDMAFD_IOC_SOCKET)
		close(result);
	/* Closes and the way back to TCP end holders. */
	if (command == RDMAFD_IOC_ATTACH)
		s->holder = argument.attach.holder;
	if (command == RDMAFD_IOC_EXPORT)
		token_call(RDMAFD_IOC_REVOKE, argument.export.token, 0);
	return true;
}

TEST_F(fuzz, ioctl_arguments)
{
	struct subjects subjects = { .arena = shared_memory(ARENA + 4096) };
	unsigned int successes[ARRAY_SIZE(ioctls)] = {}, switches = 0;
	struct rdmafd_counters counters;

	subjects.bystander = ep_status(self->bystander.near.fd).id;
	TRY(mprotect(subjects.arena + ARENA, 4096, PROT_NONE));
	/* A slow kernel gets few rounds, of which by chance none may switch. */
	for (unsigned int round = 0; round < rounds(60) || (!switches && round < 120); round++) {
		subjects_open(&subjects);
		for (int i = 0; i < 1500; i++) {
			size_t index = random_below(ARRAY_SIZE(ioctls));

			if (!is_for_root(ioctls[index].command))
				successes[index] += try_once(&subjects, &ioctls[index]);
			if (!random_below(4))
				try_socket_call(&subjects);
		}
		counters = ep_status(subjects.fds[FAR]).counters;
		switches += counters.tcp_bytes && counters.connections;
		subjects_close(&subjects);
	}
	/* The mutations reach past the checks, and some connections use both transports. */
	EXPECT_GT(switches, 0);
	for (size_t i = 0; i < ARRAY_SIZE(ioctls); i++) {
		EXPECT_TRUE(successes[i] || ioctls[i].command == RDMAFD_IOC_KILL || is_for_root(ioctls[i].command))
			TH_LOG("%s never succeeded", ioctls[i].name);
	}
}

TEST_F(fuzz, tokens)
{
	int listener = listener_open(RDMA, AF_INET);
	struct rdmafd_export export = ep_export(listener, RDMAFD_UNSET, 3600000000);
	size_t length = strlen(export.token);
	unsigned int well_formed = 0;

	for (unsigned int round = rounds(20000); round; round--) {
		struct rdmafd_token request = {};
		int error;

		memcpy(request.token, export.token, sizeof(request.token));
		for (int count = random_size(RDMAFD_TOKEN_SIZE); count; count--) {
			if (random_below(4))
				request.token[random_below(length)] = export.token[random_below(length)];
			else
				request.token[random_below(RDMAFD_TOKEN_SIZE)] = random_bits();
		}
		if (!strncmp(request.token, export.token, sizeof(request.token)))
			continue;
		error = errno_of(ioctl(device(), round % 2 ? RDMAFD_IOC_IMPORT : RDMAFD_IOC_REVOKE,
				       &request));
		ASSERT_TRUE(error == EINVAL || error == ENOKEY)
			TH_LOG("%.64s for %s gave errno %d", request.token, export.token, error);
		well_formed += error == ENOKEY;
	}
	ASSERT_GT(well_formed, 0);
	close(TRY(token_call(RDMAFD_IOC_IMPORT, export.token, 0)));
	close(listener);
}
