#include "recorder/runtimes/python/python.h"

#include "agent/python/walk.h"
#include "recorder/runtimes/python/names.h"
#include "recorder/runtimes/python/placement.h"

#define MISSING_FRAMES "[missing Python frames]"
/* Of directories that wait for their mapping to take effect, which it may never do. */
#define MOST_STARTS 4096
/* Fewer samples than one in so many lack their frames as samplers come and go. */
#define USUAL_UNREAD 50
#define LEAST_UNREAD 10

struct python_program {
	struct runtime_instance instance;
	struct interpreter *interpreter;
	struct python_view view;
};

struct python_runtime {
	struct runtime runtime;
	struct map interpreters; /* by the ids of their objects */
	uint64_t examined;	 /* the id of the last object that was */
	struct map starts;	 /* directories, by pid */
	struct python_names names;
	/* Of the capture at hand. */
	struct python_stack stack;
	struct indices places;
	struct walked_frames named, merged;
};

extern const struct runtime_ops python_runtime_ops;

bool python_is_in(const struct process *process)
{
	for (const struct runtime_instance *each = process->instances; each; each = each->next)
		if (each->runtime->ops == &python_runtime_ops)
			return ((const struct python_program *)each)->interpreter->is_known;
	return false;
}

static void forget_starts(struct python_runtime *python)
{
	map_each (entry, &python->starts)
		free(entry->value.pointer);
	map_free(&python->starts);
}

static void python_close(struct runtime *runtime)
{
	struct python_runtime *python = (struct python_runtime *)runtime;

	map_each (entry, &python->interpreters) {
		interpreter_free(entry->value.pointer);
		free(entry->value.pointer);
	}
	map_free(&python->interpreters);
	forget_starts(python);
	python_names_free(&python->names);
	python_stack_free(&python->stack);
	vec_free(&python->places);
	vec_free(&python->named);
	vec_free(&python->merged);
}

static bool examine(struct python_runtime *python, uint64_t id)
{
	struct object *object = python->runtime.objects->all.at[id - 1];
	struct interpreter found, *kept;

	python->examined = id;
	if (object->record.kind != OBJECT_FILE || !interpreter_recognize(&found, object))
		return true;
	kept = malloc(sizeof(*kept));
	if (!kept || !map_put_pointer(&python->interpreters, id, 0, kept)) {
		free(kept);
		return false;
	}
	*kept = found;
	return true;
}

/* The string is the caller's, and may be NULL. */
static char *take_start(struct python_runtime *python, uint32_t pid)
{
	char *directory = map_get_pointer(&python->starts, pid, 0);

	map_remove(&python->starts, pid, 0);
	return directory;
}

static bool python_see_mapping(struct runtime *runtime, const struct mapping *mapping,
			       const struct object *object)
{
	struct python_runtime *python = (struct python_runtime *)runtime;
	struct path link = {};
	char *directory;

	if (object->record.id > python->examined && !examine(python, object->record.id))
		return false;
	if (!map_get(&python->interpreters, object->record.id, 0) ||
	    readlink(path_printf("/proc/%u/cwd", mapping->tid).text, link.text, sizeof(link) - 1) <
		    0)
		return true;
	if (python->starts.len == MOST_STARTS)
		forget_starts(python);
	free(take_start(python, mapping->pid));
	directory = strdup(link.text);
	if (directory && map_put_pointer(&python->starts, mapping->pid, 0, directory))
		return true;
	free(directory);
	return false;
}

static bool add_program(struct runtime *runtime, struct process *process,
			struct interpreter *interpreter, const char *directory)
{
	size_t size = strlen(directory) + 1;
	struct python_program *program = malloc(sizeof(*program) + size);

	if (!program)
		return false;
	*program = (struct python_program){
		.interpreter = interpreter,
		.view = { .pid = process->pid,
			  .has_own_root = interpreter->object->file.root_of,
			  .directory = memcpy(program + 1, directory, size) }
	};
	process_add_instance(process, runtime, &program->instance);
	((struct python_runtime *)runtime)->names.owner = runtime;
	return true;
}

static bool python_map(struct runtime *runtime, struct process *process,
		       const struct change *change)
{
	struct python_runtime *python = (struct python_runtime *)runtime;
	struct interpreter *interpreter =
		map_get_pointer(&python->interpreters, change->region.object->record.id, 0);
	struct python_program *program =
		(struct python_program *)process_instance(process, runtime);
	AUTO_FREE char *directory = interpreter ? take_start(python, process->pid) : NULL;

	/* What was taken for one by its name alone may be only the program that loads it. */
	if (interpreter && program && !program->interpreter->version)
		program->interpreter = interpreter;
	return !interpreter || program ||
	       add_program(runtime, process, interpreter, directory ?: "");
}

static bool python_fork(struct runtime_instance *instance, struct process *child, uint64_t time)
{
	const struct python_program *parent = (struct python_program *)instance;

	(void)time;
	return add_program(instance->runtime, child, parent->interpreter, parent->view.directory);
}

static void python_leave(struct runtime_instance *instance, uint64_t time)
{
	(void)time;
	map_free(&((struct python_program *)instance)->view.files);
	free(instance);
}

static bool add_caveat(const struct runtime *runtime, const char *text, struct error *err)
{
	tell_warning(runtime->listener, "%s", text);
	return writer_record(
		runtime->objects->writer,
		&(struct record){ .type = RECORD_CAVEAT, .caveat = { .event = "", .text = text } },
		err);
}

static struct path describe(const struct interpreter *interpreter)
{
	uint32_t version = interpreter->version;

	if (interpreter->is_narrow)
		return path_printf("a 32-bit Python");
	if (!version)
		return path_printf("a Python that is older, or has no symbols");
	return path_printf("%sPython %u.%u", (version & 0xf0) < 0xf0 ? "a pre-release of " : "",
			   version >> 24, PYTHON_MINOR(version));
}

static bool announce(const struct runtime *runtime, struct interpreter *interpreter,
		     struct error *err)
{
	struct object *object = interpreter->object;

	interpreter->is_announced = true;
	if (!interpreter->is_known)
		return add_caveat(runtime,
				  path_printf("Python functions are not shown for %s: tr knows "
					      "CPython 3.9 to 3.15, and this is %s",
					      object->record.path, describe(interpreter).text)
					  .text,
				  err);
	object->record.flags |= OBJECT_INTERPRETER;
	return objects_restate(runtime->objects, object, err);
}

/* The innermost frame does not count: a loop that is being entered has no Python frame yet. */
static void count_unread(struct interpreter *interpreter, const struct walked_frames *frames)
{
	for (size_t i = 1; i < frames->len; i++) {
		if (placement_is_loop(interpreter, frames, i)) {
			interpreter->samples++;
			interpreter->unread++;
			return;
		}
	}
}

/* Names the stack's first `count` frames, and then its cut if that is among them. */
static bool name_frames(struct python_runtime *python, struct python_program *program, size_t count,
			struct error *err)
{
	const struct python_stack *stack = &python->stack;
	struct walked_frames *named = &python->named;

	named->len = 0;
	if (!vec_extend(named, count))
		return fail_memory(err);
	for (size_t i = 0; i < count; i++) {
		if (i == stack->frames.len)
			return python_names_remark(&python->names, MISSING_FRAMES, &named->at[i],
						   err);
		if (stack->frames.at[i].like < i)
			named->at[i] = named->at[stack->frames.at[i].like];
		else if (!python_names_frame(&python->names, &program->view, &stack->frames.at[i],
					     stack->minor >= 11, &named->at[i], err))
			return false;
	}
	return true;
}

static bool merge(struct python_runtime *python, struct walked_frames *frames, struct error *err)
{
	const struct python_stack *stack = &python->stack;
	struct walked_frames out = python->merged;
	size_t native = 0, named = 0;

	if (!vec_reserve(&out, frames->len + python->named.len + 1) || !out.at)
		return fail_memory(err);
	python->merged = out;
	out.len = stack->waits_for_gil;
	if (stack->waits_for_gil && !python_names_remark(&python->names, GIL_WAIT, out.at, err))
		return false;
	for (size_t i = 0; i < stack->loops.len; i++) {
		size_t end = i + 1 < stack->loops.len ? stack->loops.at[i].end : python->named.len;

		while (native < python->places.at[i])
			out.at[out.len++] = frames->at[native++];
		while (named < end)
			out.at[out.len++] = python->named.at[named++];
	}
	while (native < frames->len)
		out.at[out.len++] = frames->at[native++];
	python->merged = *frames;
	*frames = out;
	if (frames->len <= MOST_FRAMES_OF_A_MODE)
		return true;
	frames->len = MOST_FRAMES_OF_A_MODE;
	return python_names_remark(&python->names, MISSING_FRAMES, vec_last(frames), err);
}

static bool python_rewrite(struct runtime_instance *instance, const struct capture *capture,
			   struct walked_frames *frames, enum stack_end *end, struct error *err)
{
	struct python_runtime *python = (struct python_runtime *)instance->runtime;
	struct python_program *program = (struct python_program *)instance;
	struct interpreter *interpreter = program->interpreter;
	struct python_stack *stack = &python->stack;

	if (!interpreter->is_announced && !announce(&python->runtime, interpreter, err))
		return false;
	if (!interpreter->is_known || capture->kernel_chain_is_cut)
		return true;
	if (!capture->runtime_frames.left) {
		count_unread(interpreter, frames);
		return true;
	}
	interpreter->samples++;
	if (!python_stack_parse(stack, capture->runtime_frames))
		return fail_memory(err);
	if (capture->has_stack) {
		if (!placement_find(interpreter, stack, frames, *end == STACK_WHOLE,
				    &python->places))
			return fail_memory(err);
		/* In 3.9 a link may be missing, and too deep a stack has cut the native one first.
		 */
		if (*end == STACK_WHOLE &&
		    (stack->is_cut || frames->len + stack->frames.len > MOST_FRAMES_OF_A_MODE))
			*end = stack->frames.len && stack->minor > 9 ? STACK_CUT_DEPTH :
								       STACK_CUT_OTHER;
		return name_frames(python, program, stack->frames.len + stack->is_cut, err) &&
		       merge(python, frames, err);
	}
	if (!frames->len || frames->at[0].owner != interpreter->object || !stack->frames.len)
		return true;
	return python_names_frame(&python->names, &program->view, stack->frames.at,
				  stack->minor >= 11, frames->at, err);
}

static bool python_restate(struct runtime *runtime, const struct object *object, uint64_t site,
			   struct error *err)
{
	return python_names_restate(&((struct python_runtime *)runtime)->names, object, site, err);
}

static bool python_flush(struct runtime *runtime, bool is_final, struct error *err)
{
	if (!is_final)
		return true;
	map_each (entry, &((struct python_runtime *)runtime)->interpreters) {
		struct interpreter *interpreter = entry->value.pointer;

		if (interpreter->unread >= MAX(LEAST_UNREAD, interpreter->samples / USUAL_UNREAD) &&
		    !add_caveat(
			    runtime,
			    path_printf("Python functions are missing from %.0f%% of the stacks "
					"of %s: they were taken with perf events alone, or the "
					"layout of this build is not known",
					100.0 * (double)interpreter->unread /
						(double)interpreter->samples,
					interpreter->object->record.path)
				    .text,
			    err))
			return false;
		interpreter->samples = interpreter->unread = 0;
	}
	return true;
}

const struct runtime_ops python_runtime_ops = {
	.size = sizeof(struct python_runtime),
	.close = python_close,
	.see_mapping = python_see_mapping,
	.map = python_map,
	.fork = python_fork,
	.leave = python_leave,
	.rewrite = python_rewrite,
	.restate = python_restate,
	.flush = python_flush,
};
