#include "reader/profile/lock_names.h"

#include <inttypes.h>

#include "base/word_list.h"
#include "dso/symbolize/demangle.h"
#include "reader/profile/keys.h"
#include "reader/profile/libraries.h"

/* The smallest that a pthread_mutex_t is where words have 64 bits. */
#define MUTEX_SIZE 40
/* That of a pthread_rwlock_t, and more than that of a pthread_cond_t. */
#define PAIRED_SIZE 56

/* What a futex is part of, by the library's function that waited on it. */
struct lock_form {
	const char *noun, *functions;
	bool is_paired; /* it has two futexes, which share an aligned 8 bytes */
};

static const struct lock_form lock_forms[] = {
	{ .noun = "mutex", .functions = "pthread_mutex_|Mutex::lock|" },
	{ .noun = "condition variable",
	  .functions = "pthread_cond_|Condvar::|",
	  .is_paired = true },
	{ .noun = "rwlock", .functions = "pthread_rwlock_|RwLock::|", .is_paired = true },
	{ .noun = "semaphore", .functions = "sem_wait|sem_timedwait|sem_clockwait|" },
	{ .noun = "barrier", .functions = "pthread_barrier_|" },
	{ .noun = "join", .functions = "pthread_join|pthread_clockjoin|thread::join|" },
	{ .noun = "futex" },
};

/* Of the lock whose stack the inspector has. */
static const struct lock_form *find_form(const struct inspector *inspector, const struct lock *lock)
{
	size_t own = stack_own_depth(&inspector->stack);
	const struct lock_form *form = lock_forms;

	for (; lock->kind != LOCK_MUTEX && form->functions; form++)
		for (size_t i = 0; i < own; i++)
			if (contains_one(inspector->stack.at[i]->function->name, form->functions))
				return form;
	return form;
}

bool lock_is_join(struct inspector *inspector, const struct lock *lock)
{
	inspector_expand(inspector, lock->node);
	return streq(find_form(inspector, lock)->noun, "join");
}

/* What tells a lock from another of its name. */
struct lock_origin {
	uint32_t pid, run; /* of a process that waited on it */
	uint64_t variable; /* its address in the binary, or 0 if it is in none */
	const char *unit;
};

static const char *name_by_variable(struct inspector *inspector, const struct lock *lock,
				    const struct lock_form *form, struct lock_origin *origin)
{
	struct inspected_binary *binary =
		lock->binary ? inspector_open(inspector, lock->binary) : NULL;
	const struct data_symbol *symbol =
		binary ? variables_find(&binary->variables, lock->file_address) : NULL;
	AUTO(buffer_free) struct buffer member = {};
	AUTO_FREE char *name = NULL;
	uint64_t size, offset;

	if (!symbol)
		return NULL;
	size = symbol->range.end - symbol->range.start;
	offset = lock->file_address - symbol->range.start;
	if (form->is_paired)
		offset = size <= PAIRED_SIZE ? 0 : offset & ~UINT64_C(7);
	/* To search DWARF takes long, and a variable that is just one mutex has no members. */
	if ((lock->kind != LOCK_MUTEX || size > MUTEX_SIZE || offset) &&
	    !variables_spell_member(&binary->variables, symbol, lock->file_address, &member) &&
	    offset)
		buffer_printf(&member, "+0x%" PRIx64, offset);
	name = name_plain(symbol->name);
	inspector->failed |= !name || member.failed;
	origin->variable = symbol->range.start;
	origin->unit = inspector_printf(inspector, "%s", symbol->unit);
	return inspector_printf(inspector, "%s%s", name ?: "", buffer_text(&member));
}

static const char *name_by_place(struct inspector *inspector, const struct lock *lock,
				 const struct lock_form *form, const struct inline_frame *frame)
{
	const struct inline_frame *wrapper = frame;
	const char *name;

	/* Every lock of a program may be taken in one function. */
	if (frame)
		frame = inspector->stack.at[inspector_skip_wrappers(inspector, lock, EFFECT_TAKES)];
	wrapper = wrapper == frame ? NULL : wrapper;
	/* All of Python's queues and events wait in Condition.wait. */
	vec_each (each, &inspector->stack)
		if (frame && function_is_library_script(frame->function) &&
		    dso_is_script((*each)->function->dso) &&
		    !function_is_library_script((*each)->function))
			frame = *each;
	/* Such as the idle threads of Go's runtime, which has no code of the program's below it. */
	for (size_t i = 0; !frame && i < inspector->stack.len; i++)
		if (!function_is_of_kernel(inspector->stack.at[i]->function))
			frame = inspector->stack.at[i];
	if (!frame)
		return inspector_printf(inspector, "%s at 0x%" PRIx64, form->noun, lock->address);
	name = inspector_printf(inspector, "%s in %s", form->noun, frame->function->name);
	if (frame->place.line)
		name = inspector_printf(inspector, "%s (%s:%" PRIu32 ")", name,
					path_base(frame->place.file), frame->place.line);
	return wrapper ? inspector_printf(inspector, "%s > %s", name, wrapper->function->name) :
			 name;
}

/* `pairs` has the names of those that have two futexes, by process and address. */
static const char *name_address(struct inspector *inspector, const struct lock *lock,
				struct lock_origin *origin, struct map *pairs)
{
	const struct inline_frame *frame = inspector_expand(inspector, lock->node);
	const struct lock_form *form = find_form(inspector, lock);
	const char *name;
	uint64_t process = (uint64_t)origin->run << 32 | origin->pid;

	if (frame && function_is_gil_wait(frame->function))
		return inspector_printf(inspector, "GIL");
	if ((name = name_by_variable(inspector, lock, form, origin)))
		return name;
	if (form->is_paired && (name = map_get_pointer(pairs, process, lock->address / 8)))
		return name;
	name = name_by_place(inspector, lock, form, frame);
	if (form->is_paired)
		inspector->failed |= !map_put_pointer(pairs, process, lock->address / 8, name);
	return name;
}

/* Many a source file has a static `lock`, and so has many a library. */
static void tell_namesakes_apart(struct inspector *inspector, const struct lock_origin *origins)
{
	enum {
		OTHER_FILE = 1,
		OTHER_VARIABLE
	};
	const struct profile *profile = inspector->profile;
	AUTO(map_free) struct map seen = {};

	for (size_t i = 0; i < profile->locks.len; i++) {
		const struct lock *lock = &profile->locks.at[i];
		uintptr_t name = (uintptr_t)lock->name, first = map_get(&seen, name, 0);

		if (!origins[i].variable)
			continue;
		if (!first--)
			inspector->failed |= !map_put(&seen, name, 0, i + 1);
		else if (!streq(path_base(lock->binary->record.path),
				path_base(profile->locks.at[first].binary->record.path)))
			inspector->failed |= !map_put(&seen, name, OTHER_FILE, 1);
		else if (origins[i].unit != origins[first].unit)
			inspector->failed |= !map_put(&seen, name, OTHER_VARIABLE, 1);
	}
	for (size_t i = 0; i < profile->locks.len; i++) {
		struct lock *lock = &profile->locks.at[i];
		uintptr_t name = (uintptr_t)lock->name;

		if (origins[i].variable && map_get(&seen, name, OTHER_FILE))
			lock->name = inspector_printf(inspector, "%s [%s]", lock->name,
						      path_base(lock->binary->record.path));
		if (origins[i].variable && *origins[i].unit && map_get(&seen, name, OTHER_VARIABLE))
			lock->name =
				inspector_printf(inspector, "%s [%s]", lock->name, origins[i].unit);
	}
}

void locks_name(struct inspector *inspector)
{
	struct profile *profile = inspector->profile;
	struct lock_origin *origins =
		arena_alloc(&inspector->arena, (profile->locks.len + 1) * sizeof(*origins));
	AUTO(map_free) struct map pairs = {};

	inspector->failed |= !origins;
	if (!origins)
		return;
	vec_each (context, &profile->contexts)
		if (context->lock)
			origins[context->lock - 1] =
				(struct lock_origin){ .pid = context->thread.pid,
						      .run = context->thread.run };
	vec_each (lock, &profile->locks) {
		if (lock->name)
			continue;
		if (*lock->recorded_name)
			lock->name = inspector_printf(inspector, "%s", lock->recorded_name);
		else if (lock_kind_has_address(lock->kind))
			lock->name = name_address(inspector, lock,
						  &origins[lock - profile->locks.at], &pairs);
		else
			lock->name = inspector_printf(inspector, "[unknown]");
	}
	tell_namesakes_apart(inspector, origins);
}
