#include "recorder/core/cause_book.h"

/* Of a process, or of a thread. Beyond that it starts afresh, since locks come and go. */
#define MOST_LOCKS 16384
#define ENDED_CHILDREN 8

struct dated_stack {
	uint64_t time;
	struct kept_stack stack;
};

struct task_notes {
	/* By a lock's address: of a process, the first wait, and of a thread, its last hold. */
	struct map stacks;
	struct dated_stack latest, earlier;	    /* of a thread */
	struct wait_waker children[ENDED_CHILDREN]; /* of a process, the last to end first */
	uint64_t child_ended_at;
};

static void clear_stacks(struct map *stacks)
{
	map_each (entry, stacks) {
		vec_free(&((struct kept_stack *)entry->value.pointer)->frames);
		free(entry->value.pointer);
	}
	map_free(stacks);
}

static void free_notes(struct task_notes *notes)
{
	clear_stacks(&notes->stacks);
	vec_free(&notes->latest.stack.frames);
	vec_free(&notes->earlier.stack.frames);
	free(notes);
}

static void forget(struct map *all, uint32_t id)
{
	struct task_notes *notes = map_get_pointer(all, id, 0);

	if (notes) {
		map_remove(all, id, 0);
		free_notes(notes);
	}
}

void cause_book_clear(struct cause_book *book)
{
	map_each (entry, &book->threads)
		free_notes(entry->value.pointer);
	map_each (entry, &book->processes)
		free_notes(entry->value.pointer);
	map_free(&book->threads);
	map_free(&book->processes);
}

static struct kept_stack *stack_of_lock(struct task_notes *notes, uint64_t address)
{
	if (notes && notes->stacks.len >= MOST_LOCKS)
		clear_stacks(&notes->stacks);
	return notes ? map_find_or_make(&notes->stacks, address, 0, sizeof(struct kept_stack)) :
		       NULL;
}

static struct task_notes *notes_of(struct map *all, uint32_t id)
{
	return map_find_or_make(all, id, 0, sizeof(struct task_notes));
}

bool cause_book_follow(struct cause_book *book, const struct tasks *tasks,
		       const struct change *change)
{
	const struct thread *thread = map_get_pointer(&tasks->threads, change->tid, 0);
	bool ends_process = change->kind == CHANGE_EXIT && thread && thread->process->threads == 1;
	struct task_notes *parent;

	if (change->kind == CHANGE_UNKNOWN)
		cause_book_clear(book);
	if (change->kind == CHANGE_EXIT || change->kind == CHANGE_EXEC)
		forget(&book->threads, change->tid);
	if (ends_process || change->kind == CHANGE_EXEC)
		forget(&book->processes, change->pid);
	if (!ends_process || !map_get(&tasks->processes, change->parent_pid, 0))
		return true;
	parent = notes_of(&book->processes, change->parent_pid);
	if (!parent)
		return false;
	parent->child_ended_at = change->time;
	memmove(parent->children + 1, parent->children,
		(ENDED_CHILDREN - 1) * sizeof(*parent->children));
	parent->children[0] =
		(struct wait_waker){ .kind = WAKER_CHILD, .pid = change->pid, .tid = change->pid };
	memcpy(parent->children->comm, thread->comm, COMM_SIZE);
	return true;
}

static struct stack_record stack_of_sample(const struct sample *sample)
{
	return (struct stack_record){ .frames = sample->frames,
				      .depth = sample->depth,
				      .end = sample->end };
}

bool cause_book_note(struct cause_book *book, const struct sample *sample)
{
	struct task_notes *notes = notes_of(&book->threads, sample->thread->tid);
	struct dated_stack spare;

	if (!notes)
		return false;
	spare = notes->earlier;
	notes->earlier = notes->latest;
	notes->latest = (struct dated_stack){ .time = sample->time, .stack = spare.stack };
	return kept_stack_set(&notes->latest.stack, stack_of_sample(sample));
}

bool cause_book_child_has_ended(const struct cause_book *book, uint32_t pid, uint64_t since)
{
	const struct task_notes *notes = map_get_pointer(&book->processes, pid, 0);

	return notes && notes->child_ended_at >= since;
}

struct stack_record cause_book_stack(const struct cause_book *book, uint32_t tid, uint64_t since)
{
	const struct task_notes *notes = map_get_pointer(&book->threads, tid, 0);

	return notes && notes->latest.time >= since ? kept_stack_record(&notes->latest.stack) :
						      (struct stack_record){};
}

bool cause_book_note_hold(struct cause_book *book, uint32_t tid, uint64_t address,
			  struct stack_record stack)
{
	struct kept_stack *kept = stack_of_lock(notes_of(&book->threads, tid), address);

	return kept && kept_stack_set(kept, stack);
}

/*
 * The wait is over, so the holder's latest sample may be from after it let go. A hold that was too
 * short for any sample is taken to be like the last of that thread and lock that had one.
 */
static struct stack_record holder_stack(const struct cause_book *book,
					const struct wait_cause *cause, uint64_t since)
{
	const struct task_notes *notes = map_get_pointer(&book->threads, cause->waker.tid, 0);
	const struct kept_stack *hold =
		notes ? map_get_pointer(&notes->stacks, cause->lock.address, 0) : NULL;

	if (hold)
		return kept_stack_record(hold);
	if (notes && notes->earlier.time >= since)
		return kept_stack_record(&notes->earlier.stack);
	return (struct stack_record){};
}

/* Others may have ended between the one that was waited for and the end of the wait. */
static const struct wait_waker *ended_child(const struct task_notes *notes,
					    const struct wait_waker *wanted)
{
	for (size_t i = 0; i < ENDED_CHILDREN; i++)
		if (!wanted->pid || wanted->pid == notes->children[i].pid)
			return &notes->children[i];
	return wanted;
}

static void complete_waker(const struct cause_book *book, const struct tasks *tasks,
			   const struct wait_cause *cause, const struct sample *sample,
			   struct waker_record *record)
{
	const struct task_notes *own = map_get_pointer(&book->processes, sample->thread->pid, 0);
	const struct wait_waker *waker = &cause->waker;
	uint64_t since = sample->time - MIN(sample->time, sample->weight);
	const struct thread *thread;

	if (waker->kind == WAKER_CHILD && own && own->child_ended_at >= since)
		waker = ended_child(own, waker);
	*record = (struct waker_record){ .kind = waker->kind,
					 .pid = waker->pid,
					 .tid = waker->tid,
					 .comm = waker->comm,
					 .stack = waker->stack };
	thread = waker->tid ? map_get_pointer(&tasks->threads, waker->tid, 0) : NULL;
	if (thread && !*waker->comm)
		record->comm = thread->comm;
	if (waker->kind == WAKER_HOLDER && !waker->stack.depth)
		record->stack = holder_stack(book, cause, since);
	/* The last slice of the wait will say which child it is. Or it was some other signal. */
	if (waker->kind == WAKER_CHILD && !waker->pid &&
	    (sample->attributes.values[ATTRIBUTE_WAIT] || cause->lock.kind != LOCK_CHILD))
		record->kind = WAKER_UNTOLD;
}

/* Only code is known to be mapped. A file's data comes after its code, and before the next file. */
static void place_in_file(const struct process *process, struct lock_record *lock)
{
	for (size_t rank = ranges_rank(&process->regions, lock->address); rank--;) {
		const struct region *region = &process->regions.at[rank];
		const struct object_record *object = &region->object->record;

		if (object->kind != OBJECT_FILE)
			continue;
		vec_each (load, &object->loads) {
			if (load->offset + load->size <= region->offset ||
			    load->offset >=
				    region->offset + region->range.end - region->range.start)
				continue;
			lock->file_address = lock->address - region->range.start + region->offset -
					     load->offset + load->address;
			lock->object = object->id;
		}
		return;
	}
}

static bool complete_lock(struct cause_book *book, const struct process *process,
			  const struct wait_lock *lock, const struct sample *sample,
			  struct lock_record *record)
{
	struct kept_stack *first;

	*record = (struct lock_record){ .kind = lock->kind, .name = lock->name };
	if (!lock_kind_has_address(lock->kind))
		return true;
	record->address = lock->address;
	if (!process)
		return true;
	place_in_file(process, record);
	first = stack_of_lock(notes_of(&book->processes, process->pid), lock->address);
	if (!first || (!first->frames.len && !kept_stack_set(first, stack_of_sample(sample))))
		return false;
	record->stack = kept_stack_record(first);
	return true;
}

bool cause_book_complete(struct cause_book *book, const struct tasks *tasks,
			 const struct wait_cause *cause, struct sample *sample,
			 struct waker_record *waker, struct lock_record *lock)
{
	if (!complete_lock(book, map_get_pointer(&tasks->processes, sample->thread->pid, 0),
			   &cause->lock, sample, lock))
		return false;
	complete_waker(book, tasks, cause, sample, waker);
	sample->waker = waker->kind ? waker : NULL;
	sample->lock = lock->kind ? lock : NULL;
	return true;
}
