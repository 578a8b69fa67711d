#include "recorder/sources/perf/parse.h"

#include <stdio.h>
#include <sys/sysmacros.h>

#include "recorder/sources/perf/file_id.h"

#define KERNEL_BUILD_ID_MAX 20

struct record_tail parse_tail(struct cursor body)
{
	struct record_tail tail;

	cursor_take(&body, body.left - sizeof(tail));
	cursor_copy(&body, &tail, sizeof(tail));
	return tail;
}

uint64_t parse_lost(struct cursor body)
{
	cursor_native_u64(&body); /* the event that found room again */
	return cursor_native_u64(&body);
}

/* One list holds both chains, each behind a marker. */
static void parse_chains(struct cursor *in, struct capture *capture)
{
	uint64_t count = cursor_native_u64(in);
	struct cursor list = cursor_take(in, MIN(count, UINT32_MAX) * sizeof(uint64_t));
	const uint64_t *at = (const void *)list.at;
	struct addresses other = {}, *chain = &other;

	for (size_t i = 0; i < list.left / sizeof(*at); i++) {
		if (at[i] < (uint64_t)PERF_CONTEXT_MAX) {
			chain->len++;
			continue;
		}
		chain = at[i] == (uint64_t)PERF_CONTEXT_KERNEL ? &capture->kernel_chain :
			at[i] == (uint64_t)PERF_CONTEXT_USER   ? &capture->user_chain :
								 &other;
		*chain = (struct addresses){ .at = at + i + 1 };
	}
}

static void parse_registers(struct cursor *in, uint64_t mask, struct unwind_state *machine)
{
	uint64_t abi = cursor_native_u64(in);
	struct cursor values;

	if (abi == PERF_SAMPLE_REGS_ABI_NONE)
		return;
	values = cursor_take(in, __builtin_popcountll(mask) * sizeof(uint64_t));
	machine->arch = arch_of_host(abi == PERF_SAMPLE_REGS_ABI_32 ? 4 : 8);
	if (!machine->arch)
		return;
	for (unsigned i = 0; i < machine->arch->registers; i++)
		unwind_state_set(machine, machine->arch->perf_order[i],
				 unwind_state_wrap(machine, cursor_native_u64(&values)));
	machine->stack_address = machine->registers.value[machine->arch->sp];
}

static void parse_stack(struct cursor *in, struct unwind_state *machine)
{
	struct cursor room = cursor_take(in, cursor_native_u64(in));
	uint64_t used = room.left ? cursor_native_u64(in) : 0;

	machine->stack = room.at;
	machine->stack_size = MIN(used, room.left);
}

bool parse_sample(struct cursor body, unsigned misc, const struct perf_event_attr *attr,
		  struct capture *capture, struct cursor *raw)
{
	unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;

	cursor_native_u64(&body);
	*capture = (struct capture){
		.ip = cursor_native_u64(&body),
		.in_kernel = mode != PERF_RECORD_MISC_USER,
		.has_stack = attr->sample_type & PERF_SAMPLE_STACK_USER,
	};
	/* An address in a virtual machine or a hypervisor would get a name from our own kernel. */
	if (mode != PERF_RECORD_MISC_USER && mode != PERF_RECORD_MISC_KERNEL)
		capture->ip = 0;
	capture->pid = cursor_native_u32(&body);
	capture->tid = cursor_native_u32(&body);
	capture->time = cursor_native_u64(&body);
	capture->weight = attr->sample_type & PERF_SAMPLE_PERIOD ? cursor_native_u64(&body) :
								   attr->sample_period;
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		parse_chains(&body, capture);
	capture->kernel_chain_is_cut =
		attr->sample_max_stack && capture->kernel_chain.len >= attr->sample_max_stack;
	if (attr->sample_type & PERF_SAMPLE_RAW)
		*raw = cursor_take(&body, cursor_native_u32(&body));
	if (capture->has_stack) {
		parse_registers(&body, attr->sample_regs_user, &capture->user);
		parse_stack(&body, &capture->user);
	}
	return !body.overran;
}

static void parse_file(struct cursor in, bool has_build_id, struct mapping *mapping)
{
	uint32_t major;

	if (has_build_id) {
		size_t len = cursor_u8(&in);

		cursor_take(&in, 3);
		mapping->build_id = cookie_from(in.at, MIN(len, in.left));
		return;
	}
	major = cursor_native_u32(&in);
	mapping->device = makedev(major, cursor_native_u32(&in));
	mapping->inode = cursor_native_u64(&in);
	mapping->generation = cursor_native_u64(&in);
}

bool parse_mapping(struct cursor body, bool has_build_id, struct mapping *mapping)
{
	*mapping = (struct mapping){ .time = parse_tail(body).time,
				     .identify_file = perf_identify_file };
	mapping->pid = cursor_native_u32(&body);
	mapping->tid = cursor_native_u32(&body);
	mapping->range.start = cursor_native_u64(&body);
	mapping->range.end = mapping->range.start + cursor_native_u64(&body);
	mapping->offset = cursor_native_u64(&body);
	parse_file(cursor_take(&body, 4 + KERNEL_BUILD_ID_MAX), has_build_id, mapping);
	mapping->protection = cursor_native_u32(&body);
	cursor_native_u32(&body); /* flags */
	mapping->name = cursor_c_string(&body);
	return !body.overran && mapping->range.start < mapping->range.end;
}

bool parse_change(struct cursor body, const struct perf_event_header *header, struct change *change)
{
	*change = (struct change){ .time = parse_tail(body).time };
	change->pid = cursor_native_u32(&body);
	if (header->type == PERF_RECORD_COMM) {
		change->kind =
			header->misc & PERF_RECORD_MISC_COMM_EXEC ? CHANGE_EXEC : CHANGE_COMM;
		change->tid = cursor_native_u32(&body);
		snprintf(change->comm, sizeof(change->comm), "%s", cursor_c_string(&body));
	} else {
		change->kind = header->type == PERF_RECORD_FORK ? CHANGE_FORK : CHANGE_EXIT;
		change->parent_pid = cursor_native_u32(&body);
		change->tid = cursor_native_u32(&body);
		change->parent_tid = cursor_native_u32(&body);
	}
	return !body.overran;
}
