#include "recorder/sources/import/decode.h"

/* No CPU of Intel's records more. */
#define DEFAULT_MOST_BRANCHES 32
/* What perf's BPF program keeps of a blocked thread's stack, and where the times of sums start. */
#define OFF_CPU_MAX_STACK 32
#define OFF_CPU_SUMS_TIME (UINT64_MAX << 32)
/* The registers that perf asks for, which tell the machine where the file does not. */
#define X86_64_REGISTERS 0xff0fff
#define I386_REGISTERS 0xffff

static uint64_t id_type(const struct imported_event *event, const struct perf_record *record)
{
	return record->type == PERF_RECORD_SAMPLE || event->attr.sample_id_all ?
		       event->attr.sample_type :
		       0;
}

static bool read_id(const struct perf_record *record, uint64_t type, struct perf_sample_id *id)
{
	struct fields in = record->body;

	*id = record->type == PERF_RECORD_SAMPLE ?
		      perf_parse_id(&in, true, type & ~(PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU)) :
		      perf_parse_id(&in, false, type);
	return !in.in.overran;
}

/* perf sees to it that the id is in the same place for all events. Mostly the rest is too. */
bool decode_record(const struct perf_header *header, struct perf_record record,
		   struct timed_record *out)
{
	struct imported_event *event = header->events.len ? header->events.at[0] : NULL;
	uint64_t type = event ? id_type(event, &record) : 0;
	bool has_id = header->events.len > 1 && (type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID));
	struct perf_sample_id id;

	if (has_id && (type & PERF_SAMPLE_IDENTIFIER))
		type = PERF_SAMPLE_IDENTIFIER;
	if (!read_id(&record, type, &id))
		return false;
	if (has_id)
		event = map_get_pointer(&header->by_id, id.id, 0)	   ?:
				record.type == PERF_RECORD_SAMPLE && id.id ? NULL :
									     event;
	if (!event || (id_type(event, &record) != type &&
		       !read_id(&record, type = id_type(event, &record), &id)))
		return false;
	*out = (struct timed_record){ .record = record,
				      .event = event,
				      .has_time = type & PERF_SAMPLE_TIME,
				      .tid = id.tid,
				      .time = id.time };
	return true;
}

bool decode_is_off_cpu_sum(const struct timed_record *timed)
{
	return timed->record.type == PERF_RECORD_SAMPLE && timed->time >= OFF_CPU_SUMS_TIME;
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

bool decode_can_unwind(const struct perf_header *header, const struct imported_event *event)
{
	return (event->attr.sample_type & PERF_SAMPLE_STACK_USER) &&
	       (event->attr.sample_type & PERF_SAMPLE_REGS_USER) &&
	       find_arch(header, &event->attr, false);
}

bool decode_has_branch_stacks(const struct imported_event *event)
{
	uint64_t type = event->attr.branch_sample_type;

	return (event->attr.sample_type & PERF_SAMPLE_BRANCH_STACK) &&
	       (type & PERF_SAMPLE_BRANCH_CALL_STACK) && !(type & PERF_SAMPLE_BRANCH_KERNEL);
}

/* Each branch is a call that has not returned, and the first is the innermost. */
static void follow_calls(const struct perf_header *header, struct perf_sample *sample,
			 uint64_t *chain)
{
	struct capture *capture = &sample->capture;
	size_t len = 1;

	/* Without a user chain, nothing says where a system call was made, or that one was. */
	if (capture->in_kernel && !capture->user_chain.len)
		return;
	chain[0] = capture->in_kernel ? capture->user_chain.at[0] : capture->ip;
	/* A chain is of return addresses, each of which stands for the byte before it. */
	for (uint64_t from; perf_sample_next_branch(sample, &from);)
		chain[len++] = from + 1;
	capture->user_chain = (struct addresses){ .at = chain, .len = len };
	capture->user_chain_is_cut = len > (header->most_branches ?: DEFAULT_MOST_BRANCHES);
	capture->has_stack = true;
	sample->cookie = 0;
}

static bool parse_sample(struct perf_record record, const struct perf_format *format,
			 struct perf_sample *sample)
{
	struct perf_sample_id id = perf_parse_id(&record.body, true, format->attr->sample_type);

	return perf_parse_sample(&record, &id, format, sample);
}

/*
 * The head of a sample of time off the CPU is of whatever ran before the thread woke. So
 * where there is raw data, that has the thread, the time and the stack.
 */
static bool decode_off_cpu(const struct timed_record *timed, struct decoded_sample *decoded)
{
	struct perf_event_attr attr = timed->event->attr;
	struct perf_format format = { .attr = &attr, .chain = decoded->chain };
	struct capture *capture = &decoded->sample.capture;
	struct fields *raw = &decoded->sample.raw;

	/* perf writes these samples itself, and ends them there whatever the event says. */
	attr.sample_type &= ~(PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_STACK_USER);
	if (!parse_sample(timed->record, &format, &decoded->sample))
		return false;
	if (attr.sample_type & PERF_SAMPLE_RAW) {
		*capture = (struct capture){ .cpu = capture->cpu };
		capture->pid = fields_u32(raw);
		capture->tid = fields_u32(raw);
		capture->weight = fields_u64(raw);
		perf_parse_chain(raw, &format, &decoded->sample);
		capture->ip = capture->user_chain.len ? capture->user_chain.at[0] : 0;
	}
	capture->has_stack = true;
	capture->user_chain_is_cut = capture->user_chain.len >= OFF_CPU_MAX_STACK;
	return !raw->in.overran;
}

bool decode_sample(const struct perf_header *header, const struct timed_record *timed,
		   struct decoded_sample *decoded)
{
	const struct perf_event_attr *attr = &timed->event->attr;
	struct perf_format format = { .attr = attr, .chain = decoded->chain };
	struct capture *capture = &decoded->sample.capture;
	bool is_off_cpu = imported_event_is_off_cpu(timed->event);
	const struct addresses *own;

	if (attr->sample_regs_user) {
		format.arch_64 = find_arch(header, attr, false);
		format.arch_32 = find_arch(header, attr, true);
	}
	if (!(is_off_cpu ? decode_off_cpu(timed, decoded) :
			   parse_sample(timed->record, &format, &decoded->sample)))
		return false;
	capture->time = timed->time;
	capture->event = timed->event->id;
	/* A precise event knows its instruction better than the interrupt does. */
	own = capture->in_kernel ? &capture->kernel_chain : &capture->user_chain;
	if (own->len && (attr->sample_type & PERF_SAMPLE_IP))
		decoded->chain[own->at - decoded->chain] = capture->ip;
	if (!is_off_cpu && !capture->user.arch && decode_has_branch_stacks(timed->event))
		follow_calls(header, &decoded->sample, decoded->other_chain);
	return true;
}
