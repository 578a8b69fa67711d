/* libbpf, which is loaded only for what needs a BPF program or the kernel's BTF. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include "base/library.h"

#define LIBBPF_FUNCTIONS(X)                                                                        \
	X(libbpf_set_print)                                                                        \
	X(bpf_map_create)                                                                          \
	X(bpf_prog_load)                                                                           \
	X(bpf_raw_tracepoint_open)                                                                 \
	X(ring_buffer__new)                                                                        \
	X(ring_buffer__consume)                                                                    \
	X(ring_buffer__free)                                                                       \
	X(btf__parse_raw_split)                                                                    \
	X(btf__type_cnt)                                                                           \
	X(btf__type_by_id)                                                                         \
	X(btf__name_by_offset)                                                                     \
	X(btf__resolve_type)                                                                       \
	X(btf__free)

struct libbpf {
	LIBBPF_FUNCTIONS(LIBRARY_MEMBER)
};

static inline bool libbpf_load(struct libbpf *libbpf, struct error *err)
{
	static const char *const names[] = { LIBBPF_FUNCTIONS(LIBRARY_NAME) NULL };

	if (!library_load("libbpf.so.1", names, libbpf, err))
		return fail_within(err, "it needs libbpf");
	libbpf->libbpf_set_print(NULL);
	return true;
}
