#include "recorder/sources/marks/collector.h"

#include <errno.h>
#include <sys/syscall.h>

#include "recorder/host/ticks.h"
#include "recorder/process/outer_ids.h"

/* Programs never wake us, which would cost them a system call. So we look often, and cheaply. */
#define IDLE_MS 4
#define BUSY_MS 1
/* So many blocks take a few milliseconds, after which the kernel's rings need us. */
#define BLOCKS_AT_ONCE 32
#define CHORES_NS (100 * NS_PER_MS)

struct block_progress {
	uint32_t taken, time_high;
	struct task task; /* by our ids; 0 if those are not known */
};

struct ready_block {
	uint32_t index;
	struct mark_block header;
};

struct mark_collector {
	struct mark_supply from;
	struct timeline *timeline;
	struct sink *sink;
	struct mark_catalog catalog;
	struct tick_clock clock;
	struct map open_spans; /* by thread */
	struct outer_ids outer_ids;
	uint32_t pid_namespace;
	bool has_stream, has_told_of_ids;
	uint64_t started, now, chores_at; /* no hit is from before the first, or after the second */
	bool is_busy;
	struct block_progress *progress;
	VEC(struct ready_block) ready;

	/* Of the block that is being taken. */
	uint64_t clock_offset;
	struct thread_spans *spans;
	uint8_t copy[MARK_BLOCK_SIZE];
};

struct mark_collector *collector_new(const struct mark_supply *supply, struct pipeline *pipeline,
				     const struct listener *listener)
{
	struct mark_collector *collector = calloc(1, sizeof(*collector));
	struct stat status;

	if (!collector)
		return NULL;
	collector->from = *supply;
	collector->timeline = &pipeline->timeline;
	collector->sink = &pipeline->sink;
	collector->catalog = (struct mark_catalog){ .sink = &pipeline->sink,
						    .listener = listener,
						    .memory = supply->memory,
						    .events = supply->events,
						    .next_event = supply->first_event };
	collector->pid_namespace = stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
	collector->started = supply->flags & MARK_IS_FLIGHT ? 1 : monotonic_ns();
	collector->progress = calloc(supply->block_count + 1, sizeof(*collector->progress));
	if (collector->progress && tick_clock_read(&collector->clock))
		return collector;
	collector_free(collector);
	return NULL;
}

void collector_free(struct mark_collector *collector)
{
	if (!collector)
		return;
	catalog_free(&collector->catalog);
	nesting_free(&collector->open_spans);
	outer_ids_free(&collector->outer_ids);
	vec_free(&collector->clock.readings);
	vec_free(&collector->ready);
	free(collector->progress);
	free(collector);
}

const struct mark_catalog *collector_catalog(const struct mark_collector *collector)
{
	return &collector->catalog;
}

static bool is_flight(const struct mark_collector *collector)
{
	return collector->from.flags & MARK_IS_FLIGHT;
}

bool collector_start_run(struct mark_collector *collector, struct error *err)
{
	struct record stream = { .type = RECORD_STREAM,
				 .stream = { .id = MARKER_STREAM,
					     .source = MARKER_SOURCE,
					     .big_endian = BYTE_ORDER == BIG_ENDIAN } };
	bool is_stopped = events_have_action(collector->from.events, MARK_STARTS) &&
			  !collector->from.is_switched_by_probes;

	if (!is_flight(collector))
		__atomic_store_n(&collector->from.memory->is_stopped, is_stopped, __ATOMIC_RELAXED);
	if (collector->has_stream)
		return true;
	collector->has_stream = true;
	return sink_record(collector->sink, &stream, err);
}

static inline uint64_t time_of(struct mark_collector *collector, uint64_t stamp)
{
	if (collector->from.flags & MARK_USES_TSC)
		return tick_clock_ns(&collector->clock, stamp);
	return MIN(MAX(stamp - collector->clock_offset, collector->started), collector->now);
}

static uint64_t joined(const uint32_t halves[2])
{
	return (uint64_t)halves[1] << 32 | halves[0];
}

/* A program that cannot tell is most likely in our own time namespace. */
static uint64_t clock_offset_of(const struct mark_collector *collector,
				const struct mark_block *header)
{
	if (header->has_clock_offset)
		return joined(header->clock_offset);
	return is_flight(collector) ? 0 : monotonic_offset_ns();
}

static bool take_stack(struct mark_collector *collector, struct capture capture, struct cursor body,
		       bool needs_on, struct error *err)
{
	struct unwind_state *user = &capture.user;
	struct mark_stack stack;

	cursor_copy(&body, &stack, sizeof(stack));
	user->arch = arch_of_host(stack.word_size);
	if (!user->arch || !capture.tid)
		return true;
	/* Inside the call to the library, where the marker's own line and unwind rule hold. */
	unwind_state_set(user, user->arch->pc, capture.ip = joined(stack.pc) - 1);
	unwind_state_set(user, user->arch->sp, user->stack_address = joined(stack.sp));
	unwind_state_set(user, user->arch->fp, joined(stack.fp));
	user->stack = body.at;
	user->stack_size = body.left;
	return timeline_defer(collector->timeline,
			      (struct deferred_event){ .time = capture.time,
						       .capture = &capture,
						       .needs_on = needs_on },
			      err);
}

/*
 * Leaves out the end of a span, with its stack, unless it has to be acted on. It counts as lost,
 * unless it may be that its beginning was switched off.
 */
static bool refuse(struct mark_collector *collector, uint32_t id, struct cursor *in)
{
	struct known_marker *marker = &collector->catalog.markers.at[id];
	struct cursor rest = *in;
	struct raw_mark next;

	if (marker->actions & ~MARK_TAKES_STACK)
		return false;
	marker->refused += !(collector->from.flags & MARK_HAS_TRIGGERS);
	if (raw_mark_next(&rest, &(uint32_t){ 0 }, &next) && next.id == MARK_ID_STACK)
		*in = rest;
	return true;
}

/* The reader may make a span of two plain markers, and must know where it cannot. */
static bool take_gap(struct mark_collector *collector, const struct raw_mark *next,
		     struct error *err)
{
	nesting_break(collector->spans, &collector->catalog,
		      collector->from.flags & MARK_HAS_TRIGGERS);
	return !catalog_lost_plain_hits(&collector->catalog) ||
	       sink_gap(collector->sink, range_of(time_of(collector, next->time) - 1, 1), err);
}

static bool act(struct mark_collector *collector, uint32_t actions, uint64_t time,
		struct error *err)
{
	struct deferred_event trigger = { .time = time, .is_on = actions & MARK_STARTS };

	if (actions & MARK_SWITCHES_FILE)
		collector->sink->wants_new_file = true;
	return !(actions & (MARK_STARTS | MARK_STOPS)) ||
	       timeline_defer(collector->timeline, trigger, err);
}

/* For when it must wait for the probes of its time. */
static bool defer_mark(struct mark_collector *collector, const struct known_marker *marker,
		       const struct thread_record *thread, struct cursor body, uint64_t time,
		       struct error *err)
{
	struct deferred_mark mark = { .thread = *thread,
				      .event = marker->event,
				      .types = marker->types,
				      .body = body,
				      .span = marker_is_trigger(marker) ? 0 : marker->span,
				      .is_end = marker->kind == MARKER_END };
	struct deferred_event event = { .time = time,
					.mark = &mark,
					.needs_on = !marker_is_trigger(marker) };

	return timeline_defer(collector->timeline, event, err);
}

/* Leaves `in` overrun if it is malformed. Compiled once for each `defers`, which saves 4%. */
static inline __attribute__((always_inline)) bool
take_records(struct mark_collector *collector, struct block_progress *progress,
	     const struct thread_record *thread, struct cursor *in, struct mark_batch *batch,
	     bool defers, struct error *err)
{
	const struct known_marker *markers = collector->catalog.markers.at, *marker = NULL;
	struct capture capture = {
		.weight = 1, .pid = progress->task.pid, .tid = progress->task.tid, .has_stack = true
	};
	size_t known = collector->catalog.markers.len;
	struct raw_mark mark;
	uint64_t time = 0;

	while (raw_mark_next(in, &progress->time_high, &mark)) {
		if (mark.id == MARK_ID_STACK && marker && (marker->actions & MARK_TAKES_STACK)) {
			capture.time = defers ? time : batch->last;
			capture.event = marker->event;
			if (!take_stack(collector, capture, mark.body,
					defers && !marker_is_trigger(marker), err))
				return false;
			marker = NULL;
			continue;
		}
		marker = mark.id < known ? &markers[mark.id] : NULL;
		if (!marker || !marker->is_usable) {
			cursor_spoil(in);
			break;
		}
		if (__builtin_expect(mark.follows_gap, false) && !take_gap(collector, &mark, err))
			return false;
		if (__builtin_expect(!nesting_admit(collector->spans, marker), false) &&
		    refuse(collector, mark.id, in))
			continue;
		if (defers) {
			time = MAX(time_of(collector, mark.time), time);
			if (!defer_mark(collector, marker, thread, mark.body, time, err) ||
			    !act(collector, marker->actions, time, err))
				return false;
		} else if (!batch_put(batch, marker->event, marker->types,
				      time_of(collector, mark.time), mark.body)) {
			cursor_spoil(in);
		} else if (marker->actions && !act(collector, marker->actions, batch->last, err)) {
			return false;
		}
	}
	return true;
}

static void release_block(struct mark_collector *collector, uint32_t index)
{
	struct mark_memory *memory = collector->from.memory;

	if (is_flight(collector))
		return;
	collector->progress[index] = (struct block_progress){};
	memory->blocks[index].has_clock_offset = false;
	/* Orders our copying before the writes of whoever claims it, with acquire. */
	__atomic_store_n(&memory->blocks[index].state, MARK_BLOCK_FREE, __ATOMIC_RELEASE);
	__atomic_fetch_add(&memory->released, 1, __ATOMIC_RELEASE);
}

/* In another pid namespace a thread has ids that are those of some other thread here. */
static bool identify(struct mark_collector *collector, const struct ready_block *block,
		     struct error *err)
{
	const struct mark_block *header = &block->header;
	struct task *task = &collector->progress[block->index].task;

	if (collector->progress[block->index].taken)
		return true;
	*task = (struct task){ .pid = header->pid, .tid = header->tid };
	if (is_flight(collector) || !header->pid_namespace || !collector->pid_namespace ||
	    header->pid_namespace == collector->pid_namespace)
		return true;
	if (!outer_ids_find(&collector->outer_ids, header->pid_namespace, header->tid, task))
		return fail_memory(err);
	if (task->tid || collector->has_told_of_ids)
		return true;
	collector->has_told_of_ids = true;
	return sink_caveat(collector->sink, "",
			   "threads in another pid namespace ended before they could be "
			   "identified, so their hits have that namespace's ids and no stacks",
			   err);
}

/* The time of a loss. In a core dump it is not known. */
static uint64_t loss_time(const struct mark_collector *collector)
{
	return is_flight(collector) ? 0 : collector->now;
}

static bool tell_spoilt(struct mark_collector *collector, uint64_t blocks, struct error *err)
{
	return sink_loss(collector->sink, loss_time(collector),
			 (struct loss_record){ .kind = LOSS_MARKER_MEMORY, .count = blocks }, err);
}

static bool take_block(struct mark_collector *collector, const struct ready_block *block,
		       struct error *err)
{
	struct block_progress *progress = &collector->progress[block->index];
	const struct mark_block *header = &block->header;
	bool is_sane = header->used <= MARK_BLOCK_SIZE && header->used >= progress->taken;
	struct cursor in =
		cursor_over(collector->copy, is_sane ? header->used - progress->taken : 0);
	char comm[sizeof(header->comm) + 1] = "";
	struct thread_record thread = { .pid = progress->task.pid ?: header->pid,
					.tid = progress->task.tid ?: header->tid,
					.comm = comm,
					.run = collector->sink->run.run };
	struct mark_batch *batch = sink_begin_marks(collector->sink, in.left, err);

	if (!batch)
		return false;
	collector->spans = nesting_borrow(&collector->open_spans, &collector->catalog, header);
	if (!collector->spans)
		return fail_memory(err);
	memcpy(comm, header->comm, sizeof(header->comm));
	if (is_sane)
		memcpy(collector->copy,
		       collector->from.memory->data[block->index] + progress->taken, in.left);
	progress->taken = header->used;
	collector->clock_offset = clock_offset_of(collector, header);
	if (!(collector->from.is_switched_by_probes ?
		      take_records(collector, progress, &thread, &in, batch, true, err) :
		      take_records(collector, progress, &thread, &in, batch, false, err)) ||
	    !sink_end_marks(collector->sink, &thread, err))
		return false;
	nesting_return(&collector->open_spans, header);
	if (header->state == MARK_BLOCK_FULL)
		release_block(collector, block->index);
	return tell_spoilt(collector, !is_sane || in.overran, err);
}

/* A pid from another namespace says nothing here, so such a block stays its thread's. */
static bool is_orphan(const struct mark_collector *collector, const struct mark_block *header)
{
	return collector->pid_namespace && header->pid_namespace == collector->pid_namespace &&
	       syscall(SYS_tgkill, header->pid, header->tid, 0) != 0 && errno == ESRCH;
}

static bool look_at(const struct mark_collector *collector, uint32_t index, bool for_orphans,
		    struct mark_block *header)
{
	const struct mark_block *shared = &collector->from.memory->blocks[index];
	/* Both loads order our reads after the writes that precede the program's stores, with
	 * release. */
	uint32_t state = __atomic_load_n(&shared->state, __ATOMIC_ACQUIRE);

	if (state != MARK_BLOCK_ACTIVE && state != MARK_BLOCK_FULL)
		return false;
	memcpy(header, shared, sizeof(*header));
	if (state == MARK_BLOCK_ACTIVE && for_orphans && is_orphan(collector, header))
		state = MARK_BLOCK_FULL;
	header->state = state;
	header->used = __atomic_load_n(&shared->used, __ATOMIC_ACQUIRE);
	return state == MARK_BLOCK_FULL || header->used != collector->progress[index].taken;
}

static int compare_ages(const void *left, const void *right, void *context)
{
	uint32_t next = *(const uint32_t *)context;

	return COMPARE((int32_t)(((const struct ready_block *)left)->header.sequence - next),
		       (int32_t)(((const struct ready_block *)right)->header.sequence - next));
}

/*
 * A thread's hits must stay in order. Of the blocks that were begun before we started to look, each
 * thread's last is the only one that can still grow; any that is newer waits for the next round.
 */
static bool find_ready(struct mark_collector *collector, bool takes_all, bool for_orphans)
{
	uint32_t next = __atomic_load_n(&collector->from.memory->sequence, __ATOMIC_ACQUIRE);
	struct ready_block block;

	collector->ready.len = 0;
	for (block.index = 0; block.index < collector->from.block_count; block.index++)
		if (look_at(collector, block.index, for_orphans, &block.header) &&
		    (takes_all || mark_sequence_precedes(block.header.sequence, next)) &&
		    !vec_push(&collector->ready, block))
			return false;
	vec_sort_with(&collector->ready, compare_ages, &next);
	return true;
}

static bool drain(struct mark_collector *collector, bool takes_all, struct error *err)
{
	/* Stacks and triggers must be known before the samples of their time are judged. */
	bool is_urgent = events_have_action(collector->from.events,
					    MARK_TAKES_STACK | MARK_STARTS | MARK_STOPS);
	bool does_chores = takes_all || monotonic_ns() - collector->chores_at > CHORES_NS;
	size_t count;

	if (!find_ready(collector, takes_all,
			(does_chores || collector->is_busy) && !is_flight(collector)) ||
	    (collector->ready.len && !tick_clock_read(&collector->clock)))
		return fail_memory(err);
	collector->now = is_flight(collector) ? UINT64_MAX : monotonic_ns();
	count = takes_all || is_urgent ? collector->ready.len :
					 MIN(collector->ready.len, BLOCKS_AT_ONCE);
	collector->sink->is_behind = count < collector->ready.len;
	collector->is_busy =
		count > 1 || (count && collector->ready.at->header.state == MARK_BLOCK_FULL);
	if (!catalog_update(&collector->catalog, err))
		return false;
	outer_ids_start_round(&collector->outer_ids);
	for (size_t i = 0; i < count; i++)
		if (!identify(collector, &collector->ready.at[i], err) ||
		    !take_block(collector, &collector->ready.at[i], err))
			return false;
	if (!does_chores)
		return true;
	collector->chores_at = collector->now;
	return catalog_tell_losses(&collector->catalog, loss_time(collector), err);
}

bool collector_drain(struct mark_collector *collector, struct error *err)
{
	return drain(collector, false, err);
}

bool collector_conclude(struct mark_collector *collector, struct error *err)
{
	const struct mark_block *blocks = collector->from.memory->blocks;
	uint64_t spoilt = 0;

	if (!drain(collector, true, err))
		return false;
	/* A block in no known state is never read, so nothing else would tell of hits in it. */
	for (size_t i = 0; i < collector->from.block_count; i++)
		spoilt += __atomic_load_n(&blocks[i].state, __ATOMIC_RELAXED) > MARK_BLOCK_FULL;
	return tell_spoilt(collector, spoilt, err);
}

int collector_patience_ms(const struct mark_collector *collector)
{
	if (collector->sink->is_behind)
		return 0;
	return collector->is_busy ? BUSY_MS : IDLE_MS;
}
