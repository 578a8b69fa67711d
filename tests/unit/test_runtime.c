/* What the pipeline promises a runtime, shown with one that puts its frames between native ones. */
#include "recorder/core/pipeline.h"
#include "recorder/core/runtime.h"
#include "tests/unit/forge.h"
#include "tests/unit/harness.h"

#define PID 7
#define CODE 0x1000
#define STACK 0x7000

struct toy_runtime {
	struct runtime runtime;
	struct runtime_instance instance;
	uint64_t left_at;
};

static struct object *identify(void *objects, const struct mapping *mapping, struct error *err)
{
	struct object_record record = { .kind = OBJECT_ANONYMOUS, .path = mapping->name };

	return objects_add(objects, &record, err);
}

static void toy_close(struct runtime *runtime)
{
	(void)runtime;
}

static bool toy_see(struct runtime *runtime, const struct mapping *mapping,
		    const struct object *object)
{
	(void)runtime, (void)mapping, (void)object;
	return true;
}

static bool toy_map(struct runtime *runtime, struct process *process, const struct change *change)
{
	if (change->pid == PID)
		process_add_instance(process, runtime, &((struct toy_runtime *)runtime)->instance);
	return true;
}

static void toy_leave(struct runtime_instance *instance, uint64_t time)
{
	((struct toy_runtime *)instance->runtime)->left_at = time;
}

/* Below each native frame it puts one whose address is that frame's stack pointer. */
static bool toy_rewrite(struct runtime_instance *instance, const struct capture *capture,
			struct walked_frames *frames, enum stack_end *end, struct error *err)
{
	size_t native = frames->len;

	(void)instance, (void)capture, (void)end;
	if (!vec_extend(frames, 2 * native))
		return fail_memory(err);
	for (size_t i = native; i--;) {
		frames->at[2 * i + 1] = frames->at[i];
		frames->at[2 * i] = (struct walked_frame){ .offset = frames->at[2 * i + 1].sp };
	}
	return true;
}

/* Two frames, linked by their frame pointers, after which the copy ends. */
static void unwind_in(struct pipeline *pipeline, uint32_t pid, struct kept_stack *stack)
{
	static const uint64_t words[8] = { [2] = 2 * STACK, [3] = CODE + 0x100 };
	struct mapping mapping = { .time = 1,
				   .pid = pid,
				   .tid = pid,
				   .range = { .start = CODE, .end = 2 * CODE },
				   .name = "[anon]" };
	struct capture capture = { .time = 2,
				   .pid = pid,
				   .tid = pid,
				   .has_stack = true,
				   .user = { .arch = &arch_x86_64,
					     .stack = (const uint8_t *)words,
					     .stack_address = STACK,
					     .stack_size = sizeof(words) } };
	struct error err;

	unwind_state_set(&capture.user, arch_x86_64.pc, CODE + 0x10);
	unwind_state_set(&capture.user, arch_x86_64.sp, STACK);
	unwind_state_set(&capture.user, arch_x86_64.fp, STACK + 16);
	ck_assert(pipeline_map(pipeline, &mapping, &err));
	ck_assert(pipeline_unwind(pipeline, &capture, stack, &err));
}

TEST(a_runtime_places_frames_by_stack_pointer_in_its_own_processes_only)
{
	static const struct runtime_ops ops = { .close = toy_close,
						.see_mapping = toy_see,
						.map = toy_map,
						.leave = toy_leave,
						.rewrite = toy_rewrite };
	static const uint64_t expected[] = { CODE + 0x100, STACK + 32, CODE + 0x10, STACK };
	struct change exit = { .time = 5, .kind = CHANGE_EXIT, .pid = PID, .tid = PID };
	AUTO_CLOSE int fd = forge_open(NULL, 0);
	struct pipeline *pipeline = pipeline_new(fd);
	struct toy_runtime *toy = calloc(1, sizeof(*toy));
	struct kept_stack stack = {};
	struct error err;

	ck_assert(pipeline && toy);
	toy->runtime.ops = &ops;
	pipeline->objects.runtimes = &toy->runtime;
	pipeline->objects.host =
		(struct host){ .context = &pipeline->objects, .identify = identify };

	unwind_in(pipeline, PID, &stack);
	ck_assert_uint_eq(stack.frames.len, ARRAY_SIZE(expected));
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
		ck_assert_uint_eq(stack.frames.at[i].offset, expected[i]);

	ck_assert(pipeline_change(pipeline, &exit, &err));
	unwind_in(pipeline, PID + 1, &stack);
	ck_assert_uint_eq(stack.frames.len, 2);
	ck_assert_uint_eq(toy->left_at, 0);
	ck_assert(pipeline_reach(pipeline, exit.time, &(uint64_t){ 0 }, &err));
	ck_assert_uint_eq(toy->left_at, exit.time);

	vec_free(&stack.frames);
	pipeline_free(pipeline);
}
