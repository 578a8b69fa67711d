#include "probe/plan/hit.h"

#include "format/mark_batch.h"

/* As a marker's string. A tracepoint's payload is kept whole. */
#define STRING_MAX 1024
#define NULL_REACH (64 * KIB)
/* The kernel's trampoline, which takes the place of a return address, starts a page. */
#define TRAMPOLINE_ALIGNMENT 4096
/* The kernel's MAX_URETPROBE_DEPTH. */
#define DEEPEST_RETURN 64

bool probe_hit_parse(struct probe_hit *hit, struct probe_plan *plan,
		     const struct kernel_event *from, struct cursor raw, uint32_t tid,
		     uint64_t time)
{
	uint32_t number;

	/* Field by field, as `from_bpf` is large and seldom used. */
	hit->event = from->first;
	hit->point = NULL;
	hit->raw = hit->fetched = raw;
	hit->is_lost = hit->is_too_deep = false;
	if (from->is_tracepoint)
		return true;
	cursor_take(&hit->fetched, from->fields_at);
	number = cursor_native_u32(&hit->fetched);
	if (hit->fetched.overran || number >= plan->points.len)
		return false;
	hit->point = &plan->points.at[number];
	hit->event = hit->point->event;
	hit->is_lost = hit->point->uses_bpf &&
		       !argument_fetcher_take(plan->fetcher, time, tid, number, &hit->from_bpf);
	return true;
}

/* Bodies are laid out as in marker memory. */
static void put_bytes(struct buffer *body, struct cursor bytes, uint32_t flags)
{
	uint32_t head = bytes.left | flags;

	buffer_bytes(body, &head, sizeof(head));
	buffer_bytes(body, bytes.at, bytes.left);
	buffer_bytes(body, "\0\0\0", -bytes.left % 4);
}

/* With its NUL; empty if it could not be read. */
static void put_string(struct buffer *body, struct cursor text, size_t most)
{
	size_t len = text.left ? strnlen((const char *)text.at, text.left) : 0;

	put_bytes(body, cursor_over(text.at, MIN(len, most)),
		  !text.left ? MARK_STRING_NULL :
		  len > most ? MARK_STRING_CUT :
			       0);
}

static void put_number(struct buffer *body, const struct probe_field *field, uint64_t value)
{
	uint64_t extended = sign_extend(value >> field->shift, field->bits);
	uint32_t narrow = extended;
	double real;
	float single;

	value = field->type == TYPE_INT64 ? extended : extended & UINT64_MAX >> (64 - field->bits);
	if (field->type == TYPE_DOUBLE && field->bits == 32) {
		memcpy(&single, &narrow, sizeof(single));
		real = single;
		memcpy(&value, &real, sizeof(value));
	}
	buffer_bytes(body, &value, sizeof(value));
}

/* Nothing is mapped there. The kernel's error pointers lie just below null. */
static bool is_near_null(uint64_t address)
{
	return address + NULL_REACH < 2 * NULL_REACH;
}

/*
 * False if a number could not be read. Probes exist only on the little-endian machines that
 * operands can be parsed for.
 */
static bool put_fields(struct buffer *body, const struct probe_hit *hit)
{
	struct cursor fetched = hit->fetched;

	for (size_t i = 0; i < hit->point->field_count; i++) {
		const struct probe_field *field = &hit->point->fields[i];
		uint64_t value = field->origin == FIELD_TRACEFS ?
					 cursor_little_endian(&fetched, field->fetched_size) :
				 field->origin == FIELD_BPF ? hit->from_bpf.values[i] :
							      field->constant;
		struct cursor text = hit->raw;

		if (field->is_checked &&
		    is_near_null(cursor_native_u64(&fetched) + field->constant) && !value)
			return false;
		if (field->type != TYPE_STRING) {
			put_number(body, field, value);
		} else if (field->origin == FIELD_BPF) {
			put_string(body,
				   cursor_over(hit->from_bpf.strings[i],
					       value <= FETCHED_STRING_SIZE ? value : 0),
				   FETCHED_STRING_SIZE - 2);
		} else { /* its length and its place in the payload; both 0 if there is none */
			cursor_take(&text, value & 0xffff);
			put_string(body, cursor_take(&text, value >> 16 & 0xffff), STRING_MAX);
		}
	}
	return true;
}

bool probe_hit_put(const struct probe_hit *hit, struct buffer *body)
{
	if (!hit->point)
		put_bytes(body, hit->raw, 0);
	else if (!put_fields(body, hit))
		return false;
	if (probe_event_is_span(hit->event))
		buffer_bytes(body, &hit->call, sizeof(hit->call));
	return true;
}

struct probed_call {
	uint64_t number; /* from 1, in the order of the entries */
	uint64_t time;
	const struct probe_event *entry;
	uint64_t function; /* its address */
	uint64_t frame;	   /* the caller's stack pointer */
	bool is_tail_call; /* of a function whose return is probed too */
	unsigned depth;
};

struct call_stack {
	struct probed_call *at;
	size_t len, cap;
};

static void call_stack_free(struct call_stack *stack)
{
	if (stack)
		vec_free(stack);
	free(stack);
}

static struct probed_call take_call(struct call_stack *stack, const struct probe_event *entry,
				    uint64_t frame)
{
	for (size_t i = stack->len; i--;) {
		struct probed_call call = stack->at[i];

		if (call.entry != entry || call.frame != frame)
			continue;
		memmove(stack->at + i, stack->at + i + 1, (--stack->len - i) * sizeof(call));
		return call;
	}
	return (struct probed_call){};
}

static bool is_alias(const struct probed_call *earlier, const struct probed_call *call)
{
	return earlier->frame == call->frame && earlier->function == call->function &&
	       earlier->entry != call->entry;
}

/* Whether the new call shows that an earlier one was left without a return. */
static bool supersedes(const struct probed_call *call, const struct probed_call *earlier)
{
	if (earlier->frame != call->frame)
		return earlier->frame < call->frame;
	return !call->is_tail_call && !is_alias(earlier, call);
}

/* A function that is probed under two names keeps the number that it got under the first. */
static void place_user_call(struct call_stack *stack, struct probed_call *call)
{
	while (stack->len && supersedes(call, vec_last(stack)))
		stack->len--;
	call->depth = stack->len ? vec_last(stack)->depth + 1 : 1;
	if (stack->len && is_alias(vec_last(stack), call)) {
		call->number = vec_last(stack)->number;
		call->depth--;
		if (!call->is_tail_call)
			take_call(stack, call->entry, call->frame);
	}
}

static bool enter(struct call_stack *stack, struct probe_hit *hit, struct probed_call call)
{
	struct cursor raw = hit->raw;

	cursor_take(&raw, COMMON_FIELDS_SIZE);
	call.function = cursor_little_endian(&raw, sizeof(long));
	call.frame = cursor_native_u64(&hit->fetched) + hit->point->pushed_by_call;
	/* Interrupts have stacks of their own, so in the kernel one frame says nothing of another.
	 */
	if (hit->point->in_kernel) {
		take_call(stack, call.entry, call.frame);
	} else {
		call.is_tail_call = cursor_native_u32(&hit->fetched) % TRAMPOLINE_ALIGNMENT == 0;
		place_user_call(stack, &call);
	}
	hit->call = call.number;
	hit->is_too_deep = call.depth > DEEPEST_RETURN;
	return hit->is_too_deep || vec_push(stack, call);
}

/* A function that pops its arguments leaves the stack pointer higher than it was before the call.
 */
static struct probed_call leave(struct call_stack *stack, const struct probe_point *point,
				uint64_t sp)
{
	uint64_t frame = point->pops_arguments ? 0 : sp;

	for (size_t i = stack->len; point->pops_arguments && i-- && stack->at[i].frame <= sp;)
		frame = stack->at[i].frame;
	while (!point->in_kernel && stack->len && vec_last(stack)->frame < frame)
		stack->len--;
	return take_call(stack, point->event->entry, frame);
}

bool call_table_follow(struct call_table *table, struct probe_hit *hit, uint32_t tid, uint64_t time)
{
	struct call_stack *stack = map_get_pointer(&table->stacks, tid, hit->point->in_kernel);
	struct probed_call call = { .time = time, .entry = hit->event };

	if (!stack && (!(stack = calloc(1, sizeof(*stack))) ||
		       !map_put_pointer(&table->stacks, tid, hit->point->in_kernel, stack))) {
		free(stack);
		return false;
	}
	if (hit->event->marker.kind == MARKER_BEGIN) {
		call.number = ++table->numbered;
		return enter(stack, hit, call);
	}
	call = leave(stack, hit->point, cursor_native_u64(&hit->fetched));
	/* Across a loss, this may be the return of a later call from the same place. */
	hit->call = call.time >= table->blind_until ? call.number : 0;
	return true;
}

bool call_table_end_thread(struct call_table *table, uint32_t tid, uint64_t time)
{
	return vec_push(&table->ended, (struct ended_thread){ .tid = tid, .time = time });
}

void call_table_note_gap(struct call_table *table, uint64_t until)
{
	table->blind_until = MAX(table->blind_until, until);
}

void call_table_advance(struct call_table *table, uint64_t time)
{
	size_t kept = 0;

	vec_each (thread, &table->ended) {
		if (thread->time > time) {
			table->ended.at[kept++] = *thread;
			continue;
		}
		for (unsigned in_kernel = 0; in_kernel < 2; in_kernel++) {
			call_stack_free(map_get_pointer(&table->stacks, thread->tid, in_kernel));
			map_remove(&table->stacks, thread->tid, in_kernel);
		}
	}
	table->ended.len = kept;
}

void call_table_free(struct call_table *table)
{
	map_each (entry, &table->stacks)
		call_stack_free(entry->value.pointer);
	map_free(&table->stacks);
	vec_free(&table->ended);
}
