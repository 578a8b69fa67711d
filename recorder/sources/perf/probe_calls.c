#include "recorder/sources/perf/probe_calls.h"

/* The kernel's MAX_URETPROBE_DEPTH. */
#define DEEPEST_RETURN 64

static void open_calls_free(struct open_calls *calls)
{
	vec_free(&calls->user);
	vec_free(&calls->kernel);
	free(calls);
}

struct open_calls *call_table_find(struct call_table *table, uint32_t tid)
{
	struct open_calls *calls = map_get_pointer(&table->by_tid, tid, 0);

	if (calls)
		return calls;
	calls = calloc(1, sizeof(*calls));
	if (calls && map_put_pointer(&table->by_tid, tid, 0, calls))
		return calls;
	free(calls);
	return NULL;
}

bool call_table_end_thread(struct call_table *table, uint32_t tid, uint64_t time)
{
	return vec_push(&table->ended, (struct ended_thread){ .tid = tid, .time = time });
}

void call_table_advance(struct call_table *table, uint64_t time)
{
	size_t kept = 0;

	vec_each (thread, &table->ended) {
		struct open_calls *calls = map_get_pointer(&table->by_tid, thread->tid, 0);

		if (thread->time > time) {
			table->ended.at[kept++] = *thread;
		} else if (calls) {
			open_calls_free(calls);
			map_remove(&table->by_tid, thread->tid, 0);
		}
	}
	table->ended.len = kept;
}

void call_table_clear(struct call_table *table)
{
	map_each (entry, &table->by_tid)
		open_calls_free(entry->value.pointer);
	map_free(&table->by_tid);
	vec_free(&table->ended);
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

enum call_entry calls_enter_user(struct open_calls *calls, struct probed_call *call)
{
	struct call_stack *stack = &calls->user;

	while (stack->len && supersedes(call, vec_last(stack)))
		stack->len--;
	call->depth = stack->len ? vec_last(stack)->depth + 1 : 1;
	if (stack->len && is_alias(vec_last(stack), call)) {
		call->number = vec_last(stack)->number;
		call->depth--;
		if (!call->is_tail_call)
			take_call(stack, call->entry, call->frame);
	}
	if (call->depth > DEEPEST_RETURN)
		return CALL_TOO_DEEP;
	return vec_push(stack, *call) ? CALL_ENTERED : CALL_NO_MEMORY;
}

struct probed_call calls_leave_user(struct open_calls *calls, const struct probe_event *entry,
				    uint64_t sp, bool pops_arguments)
{
	struct call_stack *stack = &calls->user;
	uint64_t frame = pops_arguments ? 0 : sp;

	for (size_t i = stack->len; pops_arguments && i-- && stack->at[i].frame <= sp;)
		frame = stack->at[i].frame;
	while (stack->len && vec_last(stack)->frame < frame)
		stack->len--;
	return take_call(stack, entry, frame);
}

/* Interrupts have stacks of their own, so in the kernel one frame says nothing of another. */
enum call_entry calls_enter_kernel(struct open_calls *calls, const struct probed_call *call)
{
	take_call(&calls->kernel, call->entry, call->frame);
	return vec_push(&calls->kernel, *call) ? CALL_ENTERED : CALL_NO_MEMORY;
}

struct probed_call calls_leave_kernel(struct open_calls *calls, const struct probe_event *entry,
				      uint64_t sp)
{
	return take_call(&calls->kernel, entry, sp);
}
