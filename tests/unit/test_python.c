/* Where Python's frames go among the native ones, in cases that a recording meets by chance. */
#include "recorder/runtimes/python/placement.h"
#include "tests/unit/harness.h"

#define MOST_FRAMES 16
#define BOTTOM 0x7000

static struct object python, other;

/*
 * Both lists are innermost first. Native frames: L is the loop, E its entry, C its cold part, p
 * other code of Python's, and x an extension. For each Python loop, a digit tells which native
 * frame its address lies in, and '-' that it has none. The result is a digit for each.
 */
static const char *place(struct interpreter *interpreter, const char *native, const char *loops,
			 bool is_whole)
{
	static char result[MOST_FRAMES];
	AUTO(python_stack_free) struct python_stack stack = {};
	AUTO_VEC struct walked_frames frames = {};
	AUTO_VEC struct indices places = {};
	uint64_t sp = BOTTOM, sps[MOST_FRAMES] = {};

	for (const char *kind = native; *kind; sp += strchr("LC", *kind++) ? 256 : 32) {
		sps[frames.len] = sp;
		ck_assert(vec_push(&frames,
				   (struct walked_frame){ .owner = *kind == 'x' ? &other : &python,
							  .offset = (uint8_t)*kind,
							  .sp = sp,
							  .exact = true }));
	}
	for (const char *at = loops; *at; at++)
		ck_assert(
			vec_push(&stack.loops,
				 (struct python_loop){
					 .address = *at == '-' ? 0 : (sps[*at - '0'] ?: sp) + 8 }));
	ck_assert(placement_find(interpreter, &stack, &frames, is_whole, &places));
	memset(result, 0, sizeof(result));
	for (size_t i = 0; i < places.len; i++)
		result[i] = (char)('0' + places.at[i]);
	return result;
}

static struct interpreter new_interpreter(void)
{
	return (struct interpreter){ .object = &python, .loop = { .start = 'E', .end = 'L' + 1 } };
}

TEST(an_address_settles_it)
{
	AUTO(interpreter_free) struct interpreter interpreter = new_interpreter();

	ck_assert_str_eq(place(&interpreter, "EpxCpLpx", "35", true), "35");
	/* The last frame before a cut has no known size, and the rest lie beyond it. */
	ck_assert_str_eq(place(&interpreter, "pLxL", "139", false), "134");
}

TEST(without_addresses_loops_are_counted)
{
	AUTO(interpreter_free) struct interpreter interpreter = new_interpreter();

	ck_assert_str_eq(place(&interpreter, "LpxLpx", "--", true), "03");
	ck_assert_str_eq(place(&interpreter, "LpxLp", "----", false), "0355");
	/* Frame pointers have skipped the innermost. */
	ck_assert_str_eq(place(&interpreter, "ppxLpx", "--", true), "13");
	/* A greenlet knows nothing of the frames that started it. */
	ck_assert_str_eq(place(&interpreter, "ppLpxLpx", "-", true), "2");
}

TEST(whole_stacks_teach_what_cut_ones_cannot_show)
{
	AUTO(interpreter_free) struct interpreter interpreter = new_interpreter();

	ck_assert_str_eq(place(&interpreter, "EpxLpx", "-", true), "3");
	ck_assert_str_eq(place(&interpreter, "EpxLp", "--", false), "35");
	ck_assert_str_eq(place(&interpreter, "pCpxLp", "---", false), "146");
}
