#include "recorder/core/stack.h"

#include "recorder/runtimes/jit/jit.h"

/* Room is left for the kernel's frames. */
#define MOST_USER_FRAMES (MAX_STACK_DEPTH / 2)

struct address_space {
	const struct process *process;
	const struct arch *arch;
	uint64_t time;
	const struct objects *objects;
};

static bool find_code(void *context, uint64_t address, struct code_range *code)
{
	const struct address_space *space = context;
	const struct region *region = ranges_find(&space->process->regions, address);

	if (!region)
		return false;
	*code = (struct code_range){ .range = region->range,
				     .offset = region->offset,
				     .owner = region->object };
	code->is_generated = region->object->record.kind == OBJECT_ANONYMOUS;
	if (code->is_generated)
		code->offset = region->range.start;
	if (space->arch)
		code->table = object_table(space->objects, region->object, space->arch);
	return true;
}

static bool analyze_prologue(void *context, uint64_t address, struct prologue_analysis *prologue)
{
	const struct address_space *space = context;

	return jit_analyze_prologue(space->process, space->arch, address, space->time, prologue);
}

static bool add_frame(struct stack_builder *builder, struct object *object, uint64_t offset,
		      bool exact, struct error *err)
{
	struct frame frame = { .offset = offset,
			       .object = object ? object->record.id : NO_OBJECT,
			       .exact = exact };

	if (!vec_push(&builder->frames, frame))
		return fail_memory(err);
	if (!object)
		return true;
	if ((object->record.flags & OBJECT_EMBEDDED) &&
	    !embedder_note(builder->embedder, object, frame_site(&frame)))
		return fail_memory(err);
	if (object->is_hit)
		return true;
	object->is_hit = true;
	return object->file.fd < 0 || builder->kernel->objects->elsewhere ||
	       keeper_submit(builder->keeper, object, err);
}

static bool add_user_frame(struct stack_builder *builder, struct process *process,
			   const struct walked_frame *walked, uint64_t time, struct error *err)
{
	struct object *object = walked->owner;
	struct frame frame = { .offset = walked->offset,
			       .object = NO_OBJECT,
			       .exact = walked->exact };

	if (!object || !builder->kernel->objects->jit || !object_is_generated(object))
		return add_frame(builder, object, walked->offset, walked->exact, err);
	if (!jit_hit(builder->kernel->objects->jit, process, frame_site(&frame), time, &object,
		     err))
		return false;
	frame.object = object->record.id;
	return vec_push(&builder->frames, frame) || fail_memory(err);
}

static bool add_kernel_frames(struct stack_builder *builder, struct addresses chain, uint64_t time,
			      struct error *err)
{
	for (size_t i = MIN(chain.len, MOST_USER_FRAMES); i--;) {
		struct object *object = kernel_object(builder->kernel, chain.at[i], time, err);

		if (!object ||
		    !add_frame(builder, object, chain.at[i] - object->record.base, !i, err))
			return false;
	}
	return true;
}

static bool add_user_address(struct stack_builder *builder, struct process *process,
			     uint64_t address, bool exact, uint64_t time, struct error *err)
{
	struct address_space space = { .process = process };
	struct code_range code = {};

	find_code(&space, address - !exact, &code);
	return add_user_frame(
		builder, process,
		&(struct walked_frame){ .owner = code.owner,
					.offset = address - code.range.start + code.offset,
					.exact = exact },
		time, err);
}

static bool add_user_frames(struct stack_builder *builder, const struct capture *capture,
			    struct process *process, enum stack_end *end, struct error *err)
{
	static const enum stack_end ends[] = {
		[WALK_ROOT] = STACK_WHOLE,	    [WALK_OFF_STACK] = STACK_CUT_DUMP,
		[WALK_NO_RULE] = STACK_CUT_NO_RULE, [WALK_INVALID] = STACK_CUT_INVALID,
		[WALK_TOO_DEEP] = STACK_CUT_DEPTH,
	};
	struct address_space space = { .process = process,
				       .arch = capture->user.arch,
				       .time = capture->time,
				       .objects = builder->kernel->objects };
	struct stack_walk walk = { .state = capture->user,
				   .find_code = find_code,
				   .context = &space,
				   .most_frames = MOST_USER_FRAMES,
				   .analyze_prologue = analyze_prologue };
	enum walk_end walk_end;

	if (capture->user_chain.len) {
		walk.chain = capture->user_chain.at + 1;
		walk.chain_length = capture->user_chain.len - 1;
	}
	walk_end = walk_stack(&walk, &builder->walked);
	if (walk_end == WALK_NO_MEMORY)
		return fail_memory(err);
	*end = ends[walk_end];
	builder->overruns += walk_end == WALK_OFF_STACK;
	for (size_t i = builder->walked.len; i--;)
		if (!add_user_frame(builder, process, &builder->walked.at[i], capture->time, err))
			return false;
	return true;
}

/* With no registers there is only the kernel's word, which holds as long as it leads to code. */
static bool add_user_chain(struct stack_builder *builder, const struct capture *capture,
			   struct process *process, enum stack_end *end, struct error *err)
{
	struct addresses chain = capture->user_chain;
	size_t depth = 1;

	while (depth < chain.len && ranges_find(&process->regions, chain.at[depth] - 1))
		depth++;
	if (depth < chain.len)
		*end = chain.at[depth] ? STACK_CUT_INVALID : STACK_WHOLE;
	else
		*end = capture->user_chain_is_cut ? STACK_CUT_DEPTH : STACK_WHOLE;
	while (depth--)
		if (!add_user_address(builder, process, chain.at[depth], !depth, capture->time,
				      err))
			return false;
	return true;
}

/* Until execve returns there is no program to have frames, only the registers of the last one. */
static bool has_program(const struct capture *capture, struct process *process)
{
	const struct unwind_state *user = &capture->user;

	/* A kernel thread, or the idle task. */
	if (capture->in_kernel && !user->arch && !capture->user_chain.len)
		return false;
	if (!capture->in_kernel ||
	    (!user->arch && ranges_find(&process->regions, capture->user_chain.at[0])) ||
	    (user->arch && user->stack_size &&
	     ranges_find(&process->regions, user->registers.value[user->arch->pc])))
		process->is_between_programs = false;
	return !process->is_between_programs;
}

static bool add_frames(struct stack_builder *builder, const struct capture *capture,
		       struct process *process, enum stack_end *end, struct error *err)
{
	struct addresses ip = { .at = &capture->ip, .len = 1 };

	*end = capture->has_stack ? STACK_CUT_NO_RULE : STACK_NOT_TAKEN;
	if (capture->in_guest)
		return add_frame(builder, NULL, capture->ip, true, err);
	/* The user's frames must not seem to have called the middle of the kernel's. */
	if (capture->kernel_chain_is_cut)
		*end = STACK_CUT_DEPTH;
	else if (capture->user_chain_is_lost)
		*end = STACK_CUT_OTHER;
	else if (capture->has_stack && !has_program(capture, process))
		*end = STACK_WHOLE;
	else if (capture->user.arch ? !add_user_frames(builder, capture, process, end, err) :
				      capture->user_chain.len &&
					      !add_user_chain(builder, capture, process, end, err))
		return false;
	if (capture->in_kernel)
		return add_kernel_frames(builder,
					 capture->kernel_chain.len ? capture->kernel_chain : ip,
					 capture->time, err);
	return builder->frames.len ||
	       add_user_address(builder, process, capture->ip, true, capture->time, err);
}

bool stack_build(struct stack_builder *builder, const struct capture *capture,
		 struct process *process, struct sample *sample, struct error *err)
{
	builder->frames.len = 0;
	if (!add_frames(builder, capture, process, &sample->end, err))
		return false;
	sample->frames = builder->frames.at;
	sample->depth = builder->frames.len;
	return true;
}

bool stack_restate(struct stack_builder *builder, const struct frame *frames, size_t depth,
		   struct error *err)
{
	const struct objects *objects = builder->kernel->objects;

	for (const struct frame *frame = frames; frame < frames + depth; frame++) {
		const struct object *object;

		if (frame->object == NO_OBJECT)
			continue;
		object = objects->all.at[frame->object - 1];
		if (!(object->record.flags & OBJECT_EMBEDDED))
			continue;
		if (object->record.kind == OBJECT_ANONYMOUS) {
			if (!jit_restate(objects->jit, object, frame_site(frame), err))
				return false;
		} else if (!embedder_note(builder->embedder, object, frame_site(frame))) {
			return fail_memory(err);
		}
	}
	return true;
}

void stack_builder_free(struct stack_builder *builder)
{
	vec_free(&builder->walked);
	vec_free(&builder->frames);
}
