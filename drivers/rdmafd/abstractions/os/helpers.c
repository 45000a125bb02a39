// SPDX-License-Identifier: GPL-2.0

#include <linux/compat.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pipe_fs_i.h>
#include <linux/poll.h>
#include <linux/pseudo_fs.h>
#include <linux/sched/clock.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/stat.h>
#include <linux/splice.h>
#include <net/ipv6.h>
#include <net/sock.h>

#include <asm/ioctls.h>

/* Macros that bindgen cannot evaluate, or that the kernel crate does not bind. */
#define CONSTANT(name) C_##name = (__force unsigned int)(name)
enum rdmafd_constant {
	CONSTANT(EPOLLIN), CONSTANT(EPOLLRDNORM), CONSTANT(EPOLLOUT), CONSTANT(EPOLLWRNORM),
	CONSTANT(EPOLLERR), CONSTANT(EPOLLHUP), CONSTANT(EPOLLRDHUP),
	CONSTANT(FMODE_NOWAIT), CONSTANT(IOCB_NOWAIT), CONSTANT(IOCB_NOSIGNAL),
	CONSTANT(VM_PFNMAP), CONSTANT(FOLL_WRITE), CONSTANT(FOLL_LONGTERM),
	CONSTANT(VM_FAULT_NOPAGE), CONSTANT(VM_FAULT_SIGBUS), CONSTANT(VM_FAULT_OOM),
	CONSTANT(WQ_UNBOUND), CONSTANT(WQ_PERCPU), CONSTANT(WQ_HIGHPRI),
	CONSTANT(FIONREAD), CONSTANT(SIOCOUTQ), CONSTANT(SIOCOUTQNSD), CONSTANT(SIOCATMARK),
	CONSTANT(SOCK_STREAM), CONSTANT(SOCK_DGRAM), CONSTANT(SS_UNCONNECTED),
	CONSTANT(TCP_LISTEN), CONSTANT(TCP_CLOSE),
};

/* Tasks, time and accounting */

void *rdmafd_current_files(void) { return current->files; }
struct net *rdmafd_get_current_net(void) { return get_net(current->nsproxy->net_ns); }
void rdmafd_put_net(struct net *net) { put_net(net); }
u64 rdmafd_net_cookie(const struct net *net) { return net->net_cookie; }
struct pid *rdmafd_get_current_tgid(void) { return get_pid(task_tgid(current)); }
const struct cred *rdmafd_current_cred(void) { return current_cred(); }
const struct cred *rdmafd_override_creds(const struct cred *cred) { return override_creds(cred); }
void rdmafd_revert_creds(const struct cred *cred) { revert_creds(cred); }
kuid_t rdmafd_current_uid(void) { return current_uid(); }
bool rdmafd_capable(int capability) { return ns_capable_noaudit(&init_user_ns, capability); }
kuid_t rdmafd_make_kuid(uid_t uid) { return make_kuid(current_user_ns(), uid); }
uid_t rdmafd_from_kuid(kuid_t uid) { return from_kuid_munged(current_user_ns(), uid); }
unsigned long rdmafd_memlock_limit(void) { return rlimit(RLIMIT_MEMLOCK); }
unsigned long rdmafd_totalram_pages(void) { return totalram_pages(); }
bool rdmafd_in_compat_syscall(void) { return in_compat_syscall(); }
u64 rdmafd_coarse_ns(void) { return ktime_get_coarse_ns(); }
u64 rdmafd_local_clock(void) { return local_clock(); }
void rdmafd_set_current_state(unsigned int state) { set_current_state(state); }
void rdmafd_module_get(void) { __module_get(THIS_MODULE); }
void rdmafd_module_put(void) { module_put(THIS_MODULE); }
struct mem_cgroup *rdmafd_get_current_memcg(void) { return get_mem_cgroup_from_mm(current->mm); }
void rdmafd_mem_cgroup_put(struct mem_cgroup *memcg) { mem_cgroup_put(memcg); }

struct mem_cgroup *rdmafd_set_active_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

/* Waiting and work */

void rdmafd_init_waitqueue_head(wait_queue_head_t *head) { init_waitqueue_head(head); }
bool rdmafd_wq_has_sleeper(wait_queue_head_t *head) { return wq_has_sleeper(head); }

struct workqueue_struct *rdmafd_alloc_workqueue(const char *name, unsigned int flags, int limit)
{
	return alloc_workqueue("%s", flags, limit, name);
}

/* Memory */

void *rdmafd_page_address(struct page *page) { return page_address(page); }
unsigned long rdmafd_page_to_pfn(struct page *page) { return page_to_pfn(page); }
void rdmafd_get_page(struct page *page) { get_page(page); }
void rdmafd_put_page(struct page *page) { put_page(page); }
void rdmafd_vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags) { vm_flags_set(vma, flags); }
bool rdmafd_iov_iter_is_bvec(const struct iov_iter *iter) { return iov_iter_is_bvec(iter); }

/* Files and sockets */

unsigned int rdmafd_pipe_buf_usage(struct pipe_inode_info *pipe) { return pipe_buf_usage(pipe); }
__poll_t rdmafd_vfs_poll(struct file *file, poll_table *table) { return vfs_poll(file, table); }
bool rdmafd_sk_is_tcp(const struct sock *sk) { return sk_is_tcp(sk); }
struct net *rdmafd_sock_net(const struct sock *sk) { return sock_net(sk); }
int rdmafd_sock_error(struct sock *sk) { return sock_error(sk); }
unsigned int rdmafd_sk_family(const struct sock *sk) { return READ_ONCE(sk->sk_family); }
unsigned int rdmafd_sk_state(const struct sock *sk) { return READ_ONCE(sk->sk_state); }
int rdmafd_sk_bound_dev_if(const struct sock *sk) { return READ_ONCE(sk->sk_bound_dev_if); }
bool rdmafd_sk_reuseport(const struct sock *sk) { return sk->sk_reuseport; }
bool rdmafd_ipv6_only_sock(const struct sock *sk) { return ipv6_only_sock(sk); }
struct dst_entry *rdmafd_sk_dst_get(struct sock *sk) { return sk_dst_get(sk); }
u32 rdmafd_dst_mtu(const struct dst_entry *dst) { return dst_mtu(dst); }
sockptr_t rdmafd_user_sockptr(void *pointer) { return USER_SOCKPTR((__force void __user *)pointer); }
sockptr_t rdmafd_kernel_sockptr(void *pointer) { return KERNEL_SOCKPTR(pointer); }
