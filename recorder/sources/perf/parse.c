#include "recorder/sources/perf/parse.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* These are newer than some of the kernel headers that we build with. */
#define BRANCH_HW_INDEX (1U << 17)
#define BRANCH_COUNTERS (1U << 19)
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define MISC_LOST_SAMPLES_BPF 0x8000

#define BRANCH_WORDS 3
#define KERNEL_BUILD_ID_MAX 20
/* When a whole CPU is watched, a thread is still sampled for a while after its exit is reported. */
#define AFTER_EXIT_NS (200 * NS_PER_MS)

uint64_t perf_attr_period(const struct perf_event_attr *attr)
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

static void take_counts(struct fields *in, uint64_t format, struct perf_sample *sample)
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

bool perf_sample_next_count(struct perf_sample *sample, uint64_t read_format, uint64_t *id,
			    uint64_t *value)
{
	struct fields *in = &sample->counts;

	*value = fields_u64(in);
	if (!(read_format & PERF_FORMAT_GROUP))
		fields_words(in, time_words(read_format));
	*id = fields_u64(in);
	fields_u64_if(in, read_format & FORMAT_LOST);
	return !in->in.overran;
}

/* One list holds both chains, each behind a marker. */
void perf_parse_chain(struct fields *in, const struct perf_format *format,
		      struct perf_sample *sample)
{
	struct fields list = fields_words(in, fields_u64(in));
	const uint64_t *at = format->chain ?: (const void *)list.in.at;
	size_t len = list.in.left / sizeof(*at);
	struct capture *capture = &sample->capture;
	struct addresses other = {}, *chain = &other;

	for (uint64_t *copy = format->chain; copy && list.in.left;)
		*copy++ = fields_u64(&list);
	for (size_t i = 0; i < len; i++) {
		if (at[i] < (uint64_t)PERF_CONTEXT_MAX) {
			chain->len++;
			continue;
		}
		chain = at[i] == (uint64_t)PERF_CONTEXT_KERNEL ? &capture->kernel_chain :
			at[i] == (uint64_t)PERF_CONTEXT_USER   ? &capture->user_chain :
								 &other;
		if (at[i] == CONTEXT_USER_DEFERRED && i + 1 < len)
			sample->cookie = at[++i];
		*chain = (struct addresses){ .at = at + i + 1 };
	}
	/* The kernel has one limit for both, which markers do not count against. It cuts the last.
	 */
	if (capture->kernel_chain.len + capture->user_chain.len >=
	    (size_t)(format->attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH))
		*(capture->user_chain.len ? &capture->user_chain_is_cut :
					    &capture->kernel_chain_is_cut) = true;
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

bool perf_sample_next_branch(struct perf_sample *sample, uint64_t *from)
{
	struct fields branch = fields_words(&sample->branches, BRANCH_WORDS);

	*from = fields_u64(&branch);
	return !branch.in.overran;
}

/* There is a value for each bit of `mask`, and the unwinder wants those of the arch's own mask. */
/* Returns the flags of x86, or 0. On other machines, that bit is of a register like the rest. */
static uint64_t set_registers(struct unwind_state *state, uint64_t mask, struct fields *in)
{
	const struct arch *arch = state->arch;
	const uint8_t *number = arch->perf_order;
	uint64_t flags_bit = mask & ~arch->perf_mask & 1 << PERF_X86_FLAGS, flags = 0;

	/* Our own events ask for just those. This way takes a fifth of the instructions. */
	if ((mask & ~flags_bit) == arch->perf_mask && arch->word == sizeof(mask) &&
	    !in->is_swapped) {
		struct cursor values = fields_words(in, arch->registers + !!flags_bit).in;
		size_t flags_at = flags_bit ? PERF_X86_FLAGS * sizeof(mask) : SIZE_MAX;

		for (size_t at = 0; at < values.left; at += sizeof(mask))
			memcpy(at == flags_at ? &flags : &state->registers.value[*number++],
			       values.at + at, sizeof(mask));
		state->registers.known = (UINT64_C(1) << (number - arch->perf_order)) - 1;
		return flags;
	}
	for (uint64_t bits = mask | arch->perf_mask; bits; bits &= bits - 1) {
		uint64_t bit = bits & -bits, value = fields_u64_if(in, mask & bit);

		if (arch->perf_mask & mask & bit)
			unwind_state_set(state, *number, unwind_state_wrap(state, value));
		else if (bit == flags_bit)
			flags = value;
		number += !!(arch->perf_mask & bit);
	}
	return flags;
}

/* False if the event's registers are of no use to the unwinder, so that it takes no stacks. */
static bool take_registers(struct fields *in, const struct perf_format *format,
			   struct perf_sample *sample)
{
	struct capture *capture = &sample->capture;
	struct unwind_state *state = &capture->user;
	uint64_t abi = fields_u64(in), mask = format->attr->sample_regs_user, pc;

	if (abi == PERF_SAMPLE_REGS_ABI_NONE)
		return true;
	state->arch = abi == PERF_SAMPLE_REGS_ABI_32 ? format->arch_32 : format->arch_64;
	if (!state->arch) {
		fields_words(in, __builtin_popcountll(mask));
		/* As with 32-bit ARM code. It must not pass for a thread of the kernel's. */
		capture->user_chain_is_lost = format->arch_64 && capture->in_kernel &&
					      !capture->user_chain.len && !sample->cookie;
		return format->arch_64;
	}
	capture->will_resume = set_registers(state, mask, in) & RESUME_FLAG;
	if (!unwind_state_register(state, state->arch->sp, &state->stack_address) ||
	    !unwind_state_register(state, state->arch->pc, &pc))
		state->arch = NULL;
	return state->arch;
}

static void take_stack(struct fields *in, struct unwind_state *state)
{
	struct cursor room = cursor_take(&in->in, fields_u64(in));
	uint64_t used = fields_u64_if(in, room.left);

	state->stack = room.at;
	state->stack_size = MIN(used, room.left);
}

/* Nothing that follows the stack dump is of use, so fields that are yet to come do no harm. */
bool perf_parse_sample(struct perf_record *record, const struct perf_sample_id *id,
		       const struct perf_format *format, struct perf_sample *sample)
{
	const struct perf_event_attr *attr = format->attr;
	struct capture *capture = &sample->capture;
	uint64_t type = attr->sample_type;
	struct fields *in = &record->body;

	*capture = (struct capture){
		.time = id->time, .cpu = id->cpu, .pid = id->pid, .tid = id->tid, .ip = id->ip
	};
	sample->counts = sample->raw = sample->branches = (struct fields){};
	sample->cookie = 0;
	capture->in_kernel = perf_record_mode(record) == PERF_RECORD_MISC_KERNEL;
	capture->in_guest = perf_record_mode(record) > PERF_RECORD_MISC_USER;
	capture->is_precise = record->misc & PERF_RECORD_MISC_EXACT_IP;
	capture->has_stack = (type & PERF_SAMPLE_CALLCHAIN) && !attr->exclude_callchain_user;
	capture->weight = type & PERF_SAMPLE_PERIOD ? fields_u64(in) : perf_attr_period(attr) ?: 1;
	if (type & PERF_SAMPLE_READ)
		take_counts(in, attr->read_format, sample);
	if (type & PERF_SAMPLE_CALLCHAIN)
		perf_parse_chain(in, format, sample);
	if (type & PERF_SAMPLE_RAW)
		sample->raw = fields_take(in, fields_u32(in));
	if (type & PERF_SAMPLE_BRANCH_STACK)
		sample->branches = take_branches(in, attr->branch_sample_type);
	if ((type & PERF_SAMPLE_STACK_USER) && (type & PERF_SAMPLE_REGS_USER)) {
		capture->has_stack |= take_registers(in, format, sample);
		take_stack(in, &capture->user);
	}
	return !in->in.overran;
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

bool perf_parse_mapping(const struct perf_record *record, uint64_t time, struct mapping *mapping)
{
	struct fields in = record->body;
	unsigned misc = record->misc;
	uint64_t length;

	*mapping = (struct mapping){ .time = time, .protection = PROT_READ };
	mapping->pid = fields_u32(&in);
	mapping->tid = fields_u32(&in);
	mapping->range.start = fields_u64(&in);
	length = fields_u64(&in);
	mapping->range.end = mapping->range.start + MIN(length, UINT64_MAX - mapping->range.start);
	mapping->offset = fields_u64(&in);
	if (record->type == PERF_RECORD_MMAP2) {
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

bool perf_parse_change(const struct perf_record *record, uint64_t time, bool watches_cpus,
		       struct change *change)
{
	struct fields in = record->body;

	*change = (struct change){ .time = time, .pid = fields_u32(&in) };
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
	if (change->kind == CHANGE_EXIT && watches_cpus)
		change->until = time + AFTER_EXIT_NS;
	return !in.in.overran;
}

struct loss_record perf_parse_loss(const struct perf_record *record)
{
	struct loss_record loss = { .kind = LOSS_SAMPLES };
	struct fields in = record->body;

	if (record->type == PERF_RECORD_THROTTLE)
		return (struct loss_record){ .kind = LOSS_THROTTLED, .count = 1 };
	fields_u64_if(&in, record->type == PERF_RECORD_LOST); /* the event that found room again */
	/* What a BPF filter dropped was meant to go. */
	if (record->type == PERF_RECORD_LOST ||
	    (record->type == PERF_RECORD_LOST_SAMPLES && !(record->misc & MISC_LOST_SAMPLES_BPF)))
		loss.count = fields_u64(&in);
	return loss;
}
