/* SPDX-License-Identifier: GPL-2.0 */
/* Included before each of rxe's sources, to send three of its calls to card.c. */
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

int card_register(struct ib_device *device, const char *name);
struct page *card_dma_to_page(u64 address);
extern struct ib_device card_without_dma;

#define ib_register_device(device, name, dma_device) card_register(device, name)

/* ib_virt_dma_to_ptr() stays: a card, too, takes inline data from a virtual address. */
#define ib_virt_dma_to_page(address) card_dma_to_page(address)

/* User memory cannot be bounced, since nobody syncs it, so rxe reaches it directly. */
#define ib_umem_get_va(device, ...) ib_umem_get_va(&card_without_dma, __VA_ARGS__)
