#include "recorder/sources/agent/inbox.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>

/* The kernel's PID_MAX_LIMIT. */
#define HIGHEST_ID (1 << 22)
#define LONGEST_WEIGHT_NS (3600 * NS_PER_SECOND)

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)

struct ready_slot {
	int32_t age; /* in messages, up to the start of the round */
	uint32_t index;
	bool is_busy; /* a batch that its writer is adding to */
};

void inbox_free(struct agent_inbox *inbox)
{
	vec_free(&inbox->ready);
	buffer_free(&inbox->copy);
}

static int compare_ages(const void *left, const void *right)
{
	const struct ready_slot *a = left, *b = right;

	return COMPARE(b->age, a->age);
}

/* False if there is nothing to read. Acquire pairs with the releases of the state in session.c. */
static bool take_over(uint32_t *state, bool *is_busy)
{
	uint32_t was = __atomic_load_n(state, __ATOMIC_ACQUIRE);

	if ((was & AGENT_SLOT_IDLE) &&
	    __atomic_compare_exchange_n(state, &was, (was & AGENT_SLOT_WRITER) | AGENT_SLOT_READY,
					false, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE))
		return true;
	*is_busy = !(was & AGENT_SLOT_READY);
	return was & (AGENT_SLOT_READY | AGENT_SLOT_BATCH);
}

/* One that is numbered during the search must wait, as its thread's last may have been missed. */
bool inbox_open(struct agent_inbox *inbox)
{
	struct agent_memory *memory = inbox->memory;
	uint32_t next = __atomic_load_n(&memory->sequence, __ATOMIC_ACQUIRE);

	inbox->ready.len = inbox->taken = 0;
	for (uint32_t i = 0; i < AGENT_SLOTS; i++) {
		struct agent_message *message = (struct agent_message *)memory->slots[i].data;
		struct ready_slot slot = { .index = i };

		if (!take_over(&memory->states[i], &slot.is_busy))
			continue;
		slot.age = (int32_t)(next - LOAD(message->sequence));
		if ((slot.age > 0 || slot.age < -AGENT_SLOTS) && !vec_push(&inbox->ready, slot))
			return false;
	}
	vec_sort(&inbox->ready, compare_ages);
	return true;
}

/* Orders our reads before the writes of whoever claims it next. */
static void release_slot(struct agent_inbox *inbox, uint32_t index)
{
	inbox->orphans[index] = inbox->read_sizes[index] = 0;
	__atomic_store_n(&inbox->memory->states[index], 0, __ATOMIC_RELEASE);
}

/* Frees all its slots but the first. So a chain cannot go in a circle, nor be taken twice. */
static bool copy_chain(struct agent_inbox *inbox, uint32_t first)
{
	struct agent_memory *memory = inbox->memory;
	uint32_t writer = LOAD(memory->states[first]) & ~AGENT_SLOT_READY;

	inbox->copy.len = 0;
	for (uint32_t index = first, count = 0; count < AGENT_SLOTS; count++) {
		struct agent_slot *slot = &memory->slots[index];
		uint32_t size = LOAD(slot->size), next = LOAD(slot->next);

		buffer_bytes(&inbox->copy, slot->data, MIN(size, sizeof(slot->data)));
		if (index != first)
			release_slot(inbox, index);
		if (!next)
			return true;
		index = next - 1;
		if (index >= AGENT_SLOTS || !writer || LOAD(memory->states[index]) != writer)
			break;
	}
	return false;
}

static void copy_whole_entries(struct agent_inbox *inbox, uint32_t index)
{
	struct agent_slot *slot = &inbox->memory->slots[index];
	size_t size = __atomic_load_n(&((struct agent_message *)slot->data)->whole_size,
				      __ATOMIC_ACQUIRE);

	inbox->copy.len = 0;
	buffer_bytes(&inbox->copy, slot->data,
		     MIN(MAX(size, sizeof(struct agent_message)), sizeof(slot->data)));
}

static bool is_id(uint32_t id)
{
	return id && id <= HIGHEST_ID;
}

static bool parse(struct cursor in, struct agent_letter *letter)
{
	struct agent_message *message = &letter->message;

	cursor_copy(&in, message, sizeof(*message));
	message->comm[sizeof(message->comm) - 1] = '\0';
	letter->python = cursor_take(&in, message->python_size);
	letter->maps = cursor_take(&in, message->maps_size);
	letter->other = cursor_take(&in, message->other_size);
	letter->stack = in;
	return !in.overran && message->kind < AGENT_MESSAGE_KINDS && is_id(message->pid) &&
	       is_id(message->tid) && message->parent_pid <= HIGHEST_ID &&
	       MAX(message->weight, message->timed_ns) <= LONGEST_WEIGHT_NS &&
	       message->cpu <= UINT16_MAX;
}

static void free_orphans(struct agent_inbox *inbox)
{
	for (uint32_t i = 0; i < AGENT_SLOTS; i++) {
		if (inbox->orphans[i] && inbox->orphans[i] == LOAD(inbox->memory->states[i]))
			release_slot(inbox, i);
		inbox->orphans[i] = 0;
	}
}

bool inbox_next(struct agent_inbox *inbox, struct agent_letter *letter)
{
	if (inbox->awaited) {
		release_slot(inbox, --inbox->awaited);
		syscall(SYS_futex, &inbox->memory->states[inbox->awaited], FUTEX_WAKE, 1);
		inbox->awaited = 0;
	}
	while (inbox->taken < inbox->ready.len && !inbox->copy.failed) {
		struct ready_slot slot = inbox->ready.at[inbox->taken++];
		uint32_t index = slot.index, read_size = inbox->read_sizes[index];
		bool is_sound = true;

		if (slot.is_busy)
			copy_whole_entries(inbox, index);
		else
			is_sound = copy_chain(inbox, index);
		is_sound = is_sound && !inbox->copy.failed &&
			   parse(cursor_over(inbox->copy.at, inbox->copy.len), letter);
		if (is_sound) {
			inbox->read_sizes[index] = letter->stack.left;
			cursor_take(&letter->stack, MIN(read_size, letter->stack.left));
		}
		if (slot.is_busy && is_sound)
			return true;
		if (is_sound && (letter->message.flags & AGENT_IS_AWAITED))
			inbox->awaited = index + 1;
		else
			release_slot(inbox, index);
		if (is_sound)
			return true;
		inbox->garbled++;
	}
	free_orphans(inbox);
	if (LOAD(inbox->memory->heap_run)) {
		__atomic_fetch_add(&inbox->memory->rounds, 1, __ATOMIC_RELEASE);
		syscall(SYS_futex, &inbox->memory->rounds, FUTEX_WAKE, INT_MAX);
	}
	return false;
}

void inbox_find_orphans(struct agent_inbox *inbox)
{
	for (uint32_t i = 0; i < AGENT_SLOTS; i++) {
		uint32_t state = LOAD(inbox->memory->states[i]);

		if (state && !(state & AGENT_SLOT_READY) &&
		    kill((pid_t)(state & AGENT_SLOT_WRITER), 0) != 0 && errno == ESRCH)
			inbox->orphans[i] = state;
	}
}
