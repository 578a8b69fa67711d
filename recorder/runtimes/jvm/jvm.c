/*
 * Java on HotSpot. Nothing is asked of the machine and nothing is put into it: its frames are
 * walked in the copy of the stack, and its own tables, read from outside, say what they are.
 */
#include "recorder/runtimes/jvm/jvm.h"

#include "base/clock.h"
#include "recorder/runtimes/jvm/code.h"

/* Beyond these, what was read is dropped and read again as it is needed. */
#define LARGEST_CODE (128 * MIB)
#define MOST_NAMES (1 << 20)

/* A child that has yet to exec has its parent's frames on its stack, so they share this. */
struct jvm_machine {
	struct jvm_code code;
	enum jvm_status status;
	uint64_t retry_at, retry_ns;
	uint64_t era; /* of the names that it refers to */
	size_t users;
	bool is_new; /* it started during the recording */
	bool is_told_of;
};

struct jvm_program {
	struct runtime_instance instance;
	struct jvm_machine *machine;
};

struct jvm_runtime {
	struct runtime runtime;
	struct jvm_names names;
	uint64_t era; /* how often those have been cleared */
};

static void jvm_runtime_close(struct runtime *runtime)
{
	jvm_names_clear(&((struct jvm_runtime *)runtime)->names);
}

static bool add_program(struct runtime *runtime, struct process *process,
			struct jvm_machine *machine)
{
	struct jvm_program *program = malloc(sizeof(*program));

	if (!program)
		return false;
	program->machine = machine;
	machine->users++;
	process_add_instance(process, runtime, &program->instance);
	return true;
}

static bool jvm_map(struct runtime *runtime, struct process *process, const struct change *change)
{
	struct jvm_runtime *java = (struct jvm_runtime *)runtime;
	struct jvm_machine *machine;

	if (!starts_with(path_base(change->region.object->record.path), JVM_LIBRARY) ||
	    process_instance(process, runtime))
		return true;
	machine = malloc(sizeof(*machine));
	if (!machine)
		return false;
	*machine = (struct jvm_machine){ .status = JVM_STARTING, .is_new = process->started_at };
	java->names.owner = runtime;
	jvm_code_init(&machine->code, process->pid, change->region.object, &java->names);
	if (add_program(runtime, process, machine))
		return true;
	free(machine);
	return false;
}

static bool jvm_fork(struct runtime_instance *parent, struct process *child, uint64_t time)
{
	(void)time;
	return add_program(parent->runtime, child, ((struct jvm_program *)parent)->machine);
}

static void jvm_leave(struct runtime_instance *instance, uint64_t time)
{
	struct jvm_machine *machine = ((struct jvm_program *)instance)->machine;

	(void)time;
	free(instance);
	if (--machine->users)
		return;
	jvm_code_close(&machine->code);
	free(machine);
}

/* For an address of generated code. NULL unless that is the machine's, and the machine can be read.
 */
static struct jvm_code *code_of(struct runtime_instance *instance, uint64_t address, uint64_t time)
{
	struct jvm_machine *machine = ((struct jvm_program *)instance)->machine;
	struct runtime *runtime = instance->runtime;
	uint64_t era = ((struct jvm_runtime *)runtime)->era;
	struct jvm_code *code = &machine->code;

	if (machine->status == JVM_STARTING && time > machine->retry_at) {
		machine->retry_ns = MIN(2 * machine->retry_ns + NS_PER_MS, NS_PER_SECOND);
		machine->retry_at = monotonic_ns() + machine->retry_ns;
		machine->status = jvm_open(&code->vm);
		if (machine->status == JVM_OPEN &&
		    !unloading_start(&code->unloading, &code->vm, machine->is_new))
			machine->status = JVM_STARTING;
	}
	if (machine->status != JVM_OPEN || !jvm_heap_at(&code->vm, address))
		return NULL;
	if (machine->era != era)
		jvm_code_forget(code);
	machine->era = era;
	unloading_advance(&code->unloading, time);
	runtime->eager_until = MAX(runtime->eager_until, code->unloading.unsettled_until);
	return code;
}

static bool jvm_step(struct runtime_instance *instance, uint64_t time, struct unwind_state *state,
		     struct walked_frame *frame, enum outcome *outcome)
{
	struct jvm_code *code =
		state->arch == &arch_x86_64 ? code_of(instance, frame->offset, time) : NULL;

	if (code)
		*outcome = jvm_code_step(code, time, state, frame);
	return code;
}

static bool jvm_has_frame_record(struct runtime_instance *instance, uint64_t time, uint64_t address,
				 bool exact, bool *answer)
{
	struct jvm_code *code = code_of(instance, address, time);

	if (code)
		*answer = jvm_code_has_frame_record(code, time, address, exact);
	return code;
}

static bool tell_of_failure(const struct runtime *runtime, struct jvm_machine *machine,
			    struct error *err)
{
	struct path text;

	if (machine->status < JVM_UNREADABLE || machine->is_told_of)
		return true;
	machine->is_told_of = true;
	text = path_printf(
		"Java methods could not be read from a JVM: %s",
		machine->status == JVM_UNKNOWN ?
			"tr knows the 64-bit HotSpot of Java 8 and later, and this is another" :
			"it had already ended, or tr has no right to ptrace it");
	return writer_record(runtime->objects->writer,
			     &(struct record){ .type = RECORD_CAVEAT,
					       .caveat = { .event = "", .text = text.text } },
			     err);
}

static bool jvm_rewrite(struct runtime_instance *instance, const struct capture *capture,
			struct walked_frames *frames, enum stack_end *end, struct error *err)
{
	struct jvm_machine *machine = ((struct jvm_program *)instance)->machine;

	(void)end;
	vec_each (frame, frames) {
		bool is_generated =
			frame->note || (frame->owner && object_is_generated(frame->owner));
		struct jvm_code *code =
			is_generated ? code_of(instance, frame->offset, capture->time) : NULL;

		if (code &&
		    !jvm_names_give(code->names,
				    frame->note ?: jvm_code_name(code, capture->time, frame), frame,
				    err))
			return false;
	}
	if (jvm_code_size(&machine->code) > LARGEST_CODE)
		jvm_code_forget(&machine->code);
	return tell_of_failure(instance->runtime, machine, err);
}

static bool jvm_restate(struct runtime *runtime, const struct object *object, uint64_t site,
			struct error *err)
{
	(void)object;
	return jvm_names_restate(&((struct jvm_runtime *)runtime)->names, site, err);
}

static bool jvm_flush(struct runtime *runtime, bool is_final, struct error *err)
{
	struct jvm_runtime *java = (struct jvm_runtime *)runtime;

	(void)is_final;
	(void)err;
	if (java->names.all.len > MOST_NAMES) {
		jvm_names_clear(&java->names);
		java->era++;
	}
	return true;
}

const struct runtime_ops jvm_runtime_ops = {
	.size = sizeof(struct jvm_runtime),
	.close = jvm_runtime_close,
	.map = jvm_map,
	.fork = jvm_fork,
	.leave = jvm_leave,
	.step = jvm_step,
	.has_frame_record = jvm_has_frame_record,
	.rewrite = jvm_rewrite,
	.restate = jvm_restate,
	.flush = jvm_flush,
};

bool jvm_omits_frame_pointers(const struct process *process)
{
	for (const struct runtime_instance *each = process->instances; each; each = each->next)
		if (each->runtime->ops == &jvm_runtime_ops) {
			const struct jvm_machine *machine =
				((const struct jvm_program *)each)->machine;

			return machine->status == JVM_OPEN &&
			       !machine->code.vm.keeps_frame_pointers;
		}
	return false;
}
