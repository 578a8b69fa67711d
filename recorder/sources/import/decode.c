#include "recorder/sources/import/decode.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* These are newer than some of the kernel headers that we build with. */
#define FORMAT_LOST (1U << 4)
#define BRANCH_HW_INDEX (1U << 17)
#define BRANCH_COUNTERS (1U << 19)
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)

#define BRANCH_WORDS 3
#define KERNEL_BUILD_ID_MAX 20
#define DEFAULT_MAX_STACK 127
/* No CPU of Intel's records more. */
#define DEFAULT_MOST_BRANCHES 32
/* What perf's BPF program keeps of a blocked thread's stack, and where the times of sums start. */
#define OFF_CPU_MAX_STACK 32
#define OFF_CPU_SUMS_TIME (UINT64_MAX << 32)
/* The registers that perf asks for, which tell the machine where the file does not. */
#define X86_64_REGISTERS 0xff0fff
#define I386_REGISTERS 0xffff

/* The fields that come before a sample's time and id, and after those of any other record. */
#define BEFORE_TIME (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID)
#define BEFORE_ID (BEFORE_TIME | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)
#define AFTER_ID (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)
#define AFTER_TIME (PERF_SAMPLE_ID | AFTER_ID)
#define AFTER_TID (PERF_SAMPLE_TIME | AFTER_TIME)

/* The word of a sample that follows these fields, or that of another record which they follow. */
static bool find_word(struct perf_record record, uint64_t before, uint64_t after, uint64_t *word)
{
	struct fields *in = &record.body;

	if (record.type == PERF_RECORD_SAMPLE)
		fields_words(in, __builtin_popcountll(before));
	else
		fields_take(in, in->in.left - (__builtin_popcountll(after) + 1) * sizeof(*word));
	*word = fields_u64(in);
	return !in->in.overran;
}

/* perf sees to it that the id is in the same place for all events. */
static struct perf_event *find_event(const struct perf_header *header, struct perf_record record)
{
	struct perf_event *first = header->events.at[0];
	uint64_t type = first->attr.sample_type, id;
	bool is_sample = record.type == PERF_RECORD_SAMPLE;

	if (header->events.len == 1 || !(type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)) ||
	    (!is_sample && !first->attr.sample_id_all))
		return first;
	if (type & PERF_SAMPLE_IDENTIFIER)
		type = 0;
	if (!find_word(record, type & BEFORE_ID, type & AFTER_ID, &id))
		return NULL;
	return map_get_pointer(&header->by_id, id, 0) ?: is_sample && id ? NULL : first;
}

bool decode_date(const struct perf_header *header, struct perf_record record,
		 struct dated_record *out)
{
	const struct perf_event_attr *attr;

	*out = (struct dated_record){ .record = record,
				      .event = header->events.len ? find_event(header, record) :
								    NULL };
	if (!out->event)
		return false;
	attr = &out->event->attr;
	out->has_time = (attr->sample_type & PERF_SAMPLE_TIME) &&
			(record.type == PERF_RECORD_SAMPLE || attr->sample_id_all);
	return !out->has_time || find_word(record, attr->sample_type & BEFORE_TIME,
					   attr->sample_type & AFTER_TIME, &out->time);
}

bool decode_is_sum(const struct dated_record *dated)
{
	return dated->record.type == PERF_RECORD_SAMPLE && dated->time >= OFF_CPU_SUMS_TIME;
}

static const struct arch *find_arch(const struct perf_header *header,
				    const struct perf_event_attr *attr, bool is_narrow)
{
	const char *machine = header->host.machine;
	uint64_t mask = attr->sample_regs_user;

	/* The unwinder reads stacks as this machine would. */
	if (header->is_swapped)
		return NULL;
	if (*machine ? streq(machine, "x86_64") : mask == X86_64_REGISTERS)
		return is_narrow ? &arch_i386 : &arch_x86_64;
	if (*machine ? machine[0] == 'i' && ends_with(machine, "86") : mask == I386_REGISTERS)
		return &arch_i386;
	if (*machine ? streq(machine, "aarch64") || streq(machine, "arm64") :
		       mask == arch_aarch64.perf_mask)
		return is_narrow ? NULL : &arch_aarch64;
	return NULL;
}

bool decode_can_unwind(const struct perf_header *header, const struct perf_event *event)
{
	return (event->attr.sample_type & PERF_SAMPLE_STACK_USER) &&
	       (event->attr.sample_type & PERF_SAMPLE_REGS_USER) &&
	       find_arch(header, &event->attr, false);
}

bool decode_has_branch_stacks(const struct perf_event *event)
{
	uint64_t type = event->attr.branch_sample_type;

	return (event->attr.sample_type & PERF_SAMPLE_BRANCH_STACK) &&
	       (type & PERF_SAMPLE_BRANCH_CALL_STACK) && !(type & PERF_SAMPLE_BRANCH_KERNEL);
}

uint64_t decode_period(const struct perf_event_attr *attr)
{
	if (!attr->freq)
		return attr->sample_period;
	if (attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK &&
	    attr->sample_freq)
		return NS_PER_SECOND / attr->sample_freq;
	return 0;
}

static unsigned time_words(uint64_t format)
{
	return __builtin_popcountll(
		format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
}

static void take_counts(struct fields *in, uint64_t format, struct decoded_sample *sample)
{
	unsigned words = 1 + __builtin_popcountll(format & (PERF_FORMAT_ID | FORMAT_LOST));
	uint64_t count = 1;

	if (format & PERF_FORMAT_GROUP) {
		count = fields_u64(in);
		fields_words(in, time_words(format));
	} else {
		words += time_words(format);
	}
	sample->counts = fields_words(in, MIN(count, UINT32_MAX) * words);
	if (!(format & PERF_FORMAT_ID))
		sample->counts.in.left = 0;
}

bool decode_count(struct decoded_sample *sample, const struct perf_event_attr *attr, uint64_t *id,
		  uint64_t *value)
{
	struct fields *in = &sample->counts;

	*value = fields_u64(in);
	if (!(attr->read_format & PERF_FORMAT_GROUP))
		fields_words(in, time_words(attr->read_format));
	*id = fields_u64(in);
	fields_u64_if(in, attr->read_format & FORMAT_LOST);
	return !in->in.overran;
}

/* One list holds both chains, each behind a marker. */
static void take_chains(struct fields *in, const struct perf_event_attr *attr,
			struct decoded_sample *sample)
{
	struct capture *capture = &sample->capture;
	struct fields list = fields_words(in, fields_u64(in));
	struct addresses *own = capture->in_kernel ? &capture->kernel_chain : &capture->user_chain;
	struct addresses other = {}, *chain = &other;
	uint64_t *at = sample->chain;

	for (; list.in.left; at++) {
		*at = fields_u64(&list);
		if (*at == CONTEXT_USER_DEFERRED) {
			sample->cookie = fields_u64(&list);
		} else if (*at >= (uint64_t)PERF_CONTEXT_MAX) {
			chain = *at == (uint64_t)PERF_CONTEXT_KERNEL ? &capture->kernel_chain :
				*at == (uint64_t)PERF_CONTEXT_USER   ? &capture->user_chain :
								       &other;
			*chain = (struct addresses){ .at = at + 1 };
		} else if (!chain->len++ && chain == own && (attr->sample_type & PERF_SAMPLE_IP)) {
			/* A precise event knows its instruction better than the interrupt does. */
			*at = capture->ip;
		}
	}
	if (capture->kernel_chain.len + capture->user_chain.len >=
	    (size_t)(attr->sample_max_stack ?: DEFAULT_MAX_STACK))
		*(capture->user_chain.len ? &capture->user_chain_is_cut :
					    &capture->kernel_chain_is_cut) = true;
}

/* Each branch is a call that has not returned, and the first is the innermost. */
static void follow_calls(struct fields branches, const struct perf_header *header,
			 struct decoded_sample *sample)
{
	struct capture *capture = &sample->capture;
	uint64_t *chain = sample->other_chain;
	size_t len = 1;

	/* Without a user chain, nothing says where a system call was made, or that one was. */
	if (capture->in_kernel && !capture->user_chain.len)
		return;
	chain[0] = capture->in_kernel ? capture->user_chain.at[0] : capture->ip;
	while (branches.in.left) {
		/* A chain is of return addresses, each of which stands for the byte before it. */
		chain[len++] = fields_u64(&branches) + 1;
		fields_words(&branches, BRANCH_WORDS - 1);
	}
	capture->user_chain = (struct addresses){ .at = chain, .len = len };
	capture->user_chain_is_cut = len > (header->most_branches ?: DEFAULT_MOST_BRANCHES);
	capture->has_stack = true;
	sample->cookie = 0;
}

static struct fields take_branches(struct fields *in, uint64_t type)
{
	uint64_t count = fields_u64(in);
	struct fields branches;

	fields_u64_if(in, type & BRANCH_HW_INDEX);
	branches = fields_words(in, MIN(count, UINT32_MAX) * BRANCH_WORDS);
	fields_words(in, type & BRANCH_COUNTERS ? count : 0);
	return branches;
}

/*
 * The head of a sample of time off the CPU is of whatever ran before the thread woke. So
 * where there is raw data, that has the thread, the time and the stack.
 */
static bool take_wait(struct fields raw, const struct perf_event_attr *attr,
		      struct decoded_sample *sample)
{
	struct capture *capture = &sample->capture;

	if (attr->sample_type & PERF_SAMPLE_RAW) {
		*capture = (struct capture){ .time = capture->time,
					     .event = capture->event,
					     .cpu = capture->cpu };
		capture->pid = fields_u32(&raw);
		capture->tid = fields_u32(&raw);
		capture->weight = fields_u64(&raw);
		take_chains(&raw, &(struct perf_event_attr){}, sample);
		capture->ip = capture->user_chain.len ? capture->user_chain.at[0] : 0;
	}
	capture->has_stack = true;
	capture->user_chain_is_cut = capture->user_chain.len >= OFF_CPU_MAX_STACK;
	return !raw.in.overran;
}

/* False if there are registers, and they are of no use to the unwinder. */
static bool take_registers(struct fields *in, const struct perf_header *header,
			   const struct perf_event_attr *attr, struct unwind_state *machine)
{
	uint64_t abi = fields_u64(in), known;
	const struct arch *arch = find_arch(header, attr, abi == PERF_SAMPLE_REGS_ABI_32);

	if (abi == PERF_SAMPLE_REGS_ABI_NONE)
		return true;
	machine->arch = arch;
	for (uint64_t mask = attr->sample_regs_user; mask; mask &= mask - 1) {
		uint64_t bit = mask & -mask, value = fields_u64(in);

		if (arch && (arch->perf_mask & bit))
			unwind_state_set(
				machine,
				arch->perf_order[__builtin_popcountll(arch->perf_mask & (bit - 1))],
				unwind_state_wrap(machine, value));
	}
	if (arch && unwind_state_register(machine, arch->sp, &machine->stack_address) &&
	    unwind_state_register(machine, arch->pc, &known))
		return true;
	machine->arch = NULL;
	return false;
}

static void take_stack(struct fields *in, struct unwind_state *machine)
{
	struct cursor room = cursor_take(&in->in, fields_u64(in));
	uint64_t used = fields_u64_if(in, room.left);

	machine->stack = room.at;
	machine->stack_size = MIN(used, room.left);
}

static void take_head(struct fields *in, const struct perf_event_attr *attr,
		      struct capture *capture)
{
	uint64_t type = attr->sample_type;

	fields_u64_if(in, type & PERF_SAMPLE_IDENTIFIER);
	capture->ip = fields_u64_if(in, type & PERF_SAMPLE_IP);
	capture->pid = type & PERF_SAMPLE_TID ? fields_u32(in) : UINT32_MAX;
	capture->tid = type & PERF_SAMPLE_TID ? fields_u32(in) : UINT32_MAX;
	fields_words(in, __builtin_popcountll(type & (PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |
						      PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
	if (type & PERF_SAMPLE_CPU) {
		capture->cpu = fields_u32(in);
		fields_u32(in);
	}
	capture->weight = type & PERF_SAMPLE_PERIOD ? fields_u64(in) : decode_period(attr) ?: 1;
}

/* Nothing that follows the stack dump is of use, so fields that are yet to come do no harm. */
bool decode_sample(const struct perf_header *header, const struct dated_record *dated,
		   struct decoded_sample *sample)
{
	const struct perf_event_attr *attr = &dated->event->attr;
	unsigned mode = dated->record.misc & PERF_RECORD_MISC_CPUMODE_MASK;
	struct capture *capture = &sample->capture;
	struct fields in = dated->record.body, raw = {}, branches = {};
	uint64_t type = attr->sample_type;

	*capture = (struct capture){ .time = dated->time,
				     .event = dated->event->id,
				     .in_kernel = mode == PERF_RECORD_MISC_KERNEL,
				     .in_guest = mode > PERF_RECORD_MISC_USER };
	sample->counts = (struct fields){};
	sample->cookie = 0;
	take_head(&in, attr, capture);
	if (type & PERF_SAMPLE_READ)
		take_counts(&in, attr->read_format, sample);
	if (type & PERF_SAMPLE_CALLCHAIN)
		take_chains(&in, attr, sample);
	capture->has_stack = (type & PERF_SAMPLE_CALLCHAIN) && !attr->exclude_callchain_user;
	if (type & PERF_SAMPLE_RAW)
		raw = fields_take(&in, fields_u32(&in));
	if (perf_event_is_off_cpu(dated->event))
		return !in.in.overran && take_wait(raw, attr, sample);
	if (type & PERF_SAMPLE_BRANCH_STACK)
		branches = take_branches(&in, attr->branch_sample_type);
	if ((type & PERF_SAMPLE_STACK_USER) && (type & PERF_SAMPLE_REGS_USER)) {
		capture->has_stack |= take_registers(&in, header, attr, &capture->user);
		take_stack(&in, &capture->user);
	}
	if (!capture->user.arch && decode_has_branch_stacks(dated->event))
		follow_calls(branches, header, sample);
	return !in.in.overran;
}

static void take_file(struct fields in, bool has_build_id, struct mapping *mapping)
{
	uint32_t major;

	if (has_build_id) {
		size_t len = cursor_u8(&in.in);

		fields_take(&in, 3);
		if (!in.in.overran)
			mapping->build_id = cookie_from(in.in.at, MIN(len, in.in.left));
		return;
	}
	major = fields_u32(&in);
	mapping->device = makedev(major, fields_u32(&in));
	mapping->inode = fields_u64(&in);
	mapping->generation = fields_u64(&in);
}

bool decode_mapping(const struct dated_record *dated, struct mapping *mapping)
{
	struct fields in = dated->record.body;
	unsigned misc = dated->record.misc;
	uint64_t length;

	*mapping = (struct mapping){ .time = dated->time, .protection = PROT_READ };
	mapping->pid = fields_u32(&in);
	mapping->tid = fields_u32(&in);
	mapping->range.start = fields_u64(&in);
	length = fields_u64(&in);
	mapping->range.end = mapping->range.start + MIN(length, UINT64_MAX - mapping->range.start);
	mapping->offset = fields_u64(&in);
	if (dated->record.type == PERF_RECORD_MMAP2) {
		take_file(fields_take(&in, 4 + KERNEL_BUILD_ID_MAX),
			  misc & PERF_RECORD_MISC_MMAP_BUILD_ID, mapping);
		mapping->protection = fields_u32(&in);
		fields_u32(&in); /* flags */
	}
	if (!(misc & PERF_RECORD_MISC_MMAP_DATA))
		mapping->protection |= PROT_EXEC;
	mapping->name = cursor_c_string(&in.in);
	return !in.in.overran;
}

bool decode_change(const struct dated_record *dated, struct change *change)
{
	const struct perf_record *record = &dated->record;
	struct fields in = record->body;

	*change = (struct change){ .time = dated->time, .pid = fields_u32(&in) };
	if (record->type == PERF_RECORD_COMM) {
		change->kind =
			record->misc & PERF_RECORD_MISC_COMM_EXEC ? CHANGE_EXEC : CHANGE_COMM;
		change->tid = fields_u32(&in);
		snprintf(change->comm, sizeof(change->comm), "%s", cursor_c_string(&in.in));
	} else {
		change->kind = record->type == PERF_RECORD_FORK ? CHANGE_FORK : CHANGE_EXIT;
		change->parent_pid = fields_u32(&in);
		change->tid = fields_u32(&in);
		change->parent_tid = fields_u32(&in);
	}
	return !in.in.overran;
}

bool decode_chain(const struct dated_record *dated, struct decoded_chain *chain)
{
	const struct perf_event_attr *attr = &dated->event->attr;
	struct fields in = dated->record.body;
	size_t trailer =
		(1 + __builtin_popcountll(attr->sample_type & AFTER_TID)) * sizeof(uint64_t);

	if (dated->record.type != PERF_CALLCHAIN_DEFERRED || !attr->sample_id_all ||
	    !(attr->sample_type & PERF_SAMPLE_TID))
		return false;
	chain->cookie = fields_u64(&in);
	chain->addresses = fields_words(&in, fields_u64(&in));
	fields_take(&in, in.in.left - trailer);
	fields_u32(&in); /* the process */
	chain->tid = fields_u32(&in);
	return chain->cookie && !in.in.overran;
}
