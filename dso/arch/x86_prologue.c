/*
 * Reads forward from an address in generated code, along all branches, to where the function builds
 * or takes down its frame. Unlike what lies before the address, that is sure to be the same
 * function.
 */

#include "dso/arch/x86.h"

#define WORD 8
#define MOST_INSTRUCTIONS 2048
#define MOST_PATHS 64
#define SP 4
#define FP 5

struct path_state {
	size_t at;
	int32_t popped; /* how far the stack pointer has risen */
	bool sp_is_lost, has_called, has_pushed, just_pushed_fp, has_popped_fp;
	int32_t fp_at;
};

struct path_search {
	const struct code_window *window;
	struct path_state paths[MOST_PATHS];
	size_t count;
	uint8_t seen[PROLOGUE_BEFORE + PROLOGUE_AFTER];
	struct prologue_analysis found;
	bool has_called;
};

/* Always false, as it ends the path. */
static bool conclude(struct path_search *search, enum prologue_kind kind, int32_t size)
{
	if (size >= 0 && size <= UINT16_MAX)
		search->found = (struct prologue_analysis){ .kind = kind, .size = size };
	return false;
}

/* After a call that never returns, the code that follows may be another function's. */
static bool on_set_fp(struct path_search *search, const struct path_state *path)
{
	if (path->has_called || path->sp_is_lost)
		return false;
	if (path->has_popped_fp) /* a tail call */
		return conclude(search, PROLOGUE_SIZED, path->fp_at);
	if (path->at == search->window->site)
		return conclude(search, PROLOGUE_PUSHED, 0);
	if (!path->just_pushed_fp)
		return conclude(search, path->popped < 0 ? PROLOGUE_BARE : PROLOGUE_LOST, 0);
	return conclude(search, path->popped == -WORD ? PROLOGUE_BARE : PROLOGUE_LOST, 0);
}

static bool on_return(struct path_search *search, const struct path_state *path)
{
	if (path->sp_is_lost)
		return false;
	if (path->has_popped_fp && !path->popped) /* the frame was both built and taken down */
		return path->fp_at == -WORD && conclude(search, PROLOGUE_BARE, 0);
	if (path->has_popped_fp)
		return path->popped == path->fp_at + WORD &&
		       conclude(search, PROLOGUE_SIZED, path->fp_at);
	return !path->has_called && conclude(search, PROLOGUE_BARE, path->popped);
}

/* For an instruction whose operands are two of the first eight registers. */
static bool on_move(struct path_search *search, struct path_state *path, unsigned to, unsigned from)
{
	if (to == FP && from == SP)
		return on_set_fp(search, path);
	if (to == SP && from == FP && !path->has_popped_fp)
		return conclude(search, PROLOGUE_FRAMED, 0);
	path->sp_is_lost |= to == SP;
	return true;
}

/* Follows what the instruction does to the stack. False if the path ends. */
static bool follow_stack(struct path_search *search, struct path_state *path,
			 struct x86_instruction in)
{
	const uint8_t *code = in.opcode;
	unsigned reg = code[1] >> 3 & 7, rm = code[1] & 7;
	bool is_direct = code[1] >= 0xc0 && in.rex == REX_WIDE;

	if ((code[0] & 0xf8) == 0x50 || code[0] == 0x68 || code[0] == 0x6a || code[0] == 0x9c ||
	    (code[0] == 0xff && reg == 6)) {
		path->popped -= WORD;
		path->has_pushed |= code[0] != 0x55 || (in.rex & 1);
	} else if ((code[0] & 0xf8) == 0x58 || code[0] == 0x8f || code[0] == 0x9d) {
		if (code[0] == 0x5d && !(in.rex & 1)) {
			path->has_popped_fp = true;
			path->fp_at = path->popped;
		}
		path->popped += WORD;
	} else if (code[0] == 0xc9) { /* leave */
		return conclude(search, PROLOGUE_FRAMED, 0);
	} else if ((code[0] == 0x81 || code[0] == 0x83) && is_direct && rm == SP) {
		int32_t amount = (int32_t)x86_signed(code + 2, code[0] == 0x81 ? 4 : 1);

		if ((reg == 0 || reg == 5) && amount > -UINT16_MAX && amount < UINT16_MAX)
			path->popped += reg ? -amount : amount;
		else
			path->sp_is_lost |= reg != 7; /* cmp */
	} else if ((code[0] == 0x89 || code[0] == 0x8b) && is_direct) {
		return code[0] == 0x89 ? on_move(search, path, rm, reg) :
					 on_move(search, path, reg, rm);
	} else if (code[0] == 0x8b || code[0] == 0x8d || code[0] == 0x03 || code[0] == 0x2b) {
		path->sp_is_lost |= reg == SP && (in.rex & 0xc) == REX_WIDE;
	} else if (code[0] == 0x89 || code[0] == 0x01 || code[0] == 0x29) {
		path->sp_is_lost |= code[1] >= 0xc0 && rm == SP && (in.rex & 9) == REX_WIDE;
	}
	return true;
}

/* Moves on to the next instruction. False if the path ends. */
static bool follow_flow(struct path_search *search, struct path_state *path,
			struct x86_instruction in)
{
	const uint8_t *code = in.opcode;
	unsigned operation = code[0] == 0xff ? code[1] >> 3 & 7 : 0;
	bool is_long_branch = code[0] == 0x0f && (code[1] & 0xf0) == 0x80;

	if (code[0] == 0xc2 || code[0] == 0xc3)
		return on_return(search, path);
	path->at += in.length;
	path->just_pushed_fp = code[0] == 0x55 && !(in.rex & 1);
	if (code[0] == 0xe8 || operation == 2) {
		/* The callee may pop its arguments. */
		path->sp_is_lost |= path->has_pushed;
		search->has_called = path->has_called = true;
	} else if (code[0] == 0xe9 || code[0] == 0xeb) {
		path->at += x86_signed(code + 1, code[0] == 0xe9 ? 4 : 1);
	} else if (((code[0] & 0xf0) == 0x70 || is_long_branch) && search->count < MOST_PATHS) {
		search->paths[search->count] = *path;
		search->paths[search->count++].at +=
			is_long_branch ? x86_signed(code + 2, 4) : x86_signed(code + 1, 1);
	}
	return operation != 4 && code[0] != 0xcc && code[0] != 0xf4 &&
	       !(code[0] == 0x0f && code[1] == 0x0b);
}

struct prologue_analysis x86_64_analyze_prologue(const struct code_window *window)
{
	struct path_search search = { .window = window,
				      .paths = { { .at = window->site } },
				      .count = 1 };
	size_t budget = MOST_INSTRUCTIONS;

	while (search.count && !search.found.kind) {
		struct path_state path = search.paths[--search.count];

		for (; budget && path.at < window->size && !search.seen[path.at]; budget--) {
			struct x86_instruction in = x86_split(window->code + path.at, WORD);

			search.seen[path.at] = true;
			if (!follow_stack(&search, &path, in) || !follow_flow(&search, &path, in))
				break;
		}
	}
	if (!search.found.kind && search.has_called)
		search.found.kind = PROLOGUE_FRAMED;
	return search.found;
}

/* Every way through the function must agree on each instruction that it reaches with a frame. */
bool x86_64_frame_depth(const struct code_window *window, uint32_t *depth)
{
	struct path_search search = { .window = window, .count = 1 };
	int32_t popped[ARRAY_SIZE(search.seen)];

	while (search.count) {
		struct path_state path = search.paths[--search.count];

		while (path.at < window->size && !path.has_popped_fp) {
			struct x86_instruction in = x86_split(window->code + path.at, WORD);
			bool is_epilogue = path.sp_is_lost && (in.opcode[0] & 0xf8) == 0x58;

			if (search.seen[path.at] && !is_epilogue && popped[path.at] != path.popped)
				return false;
			if (search.seen[path.at] || is_epilogue)
				break;
			search.seen[path.at] = true;
			popped[path.at] = path.popped;
			if (!follow_stack(&search, &path, in))
				break;
			/* Only a lea from the frame pointer, before the pops, is no allocation. */
			if (path.sp_is_lost && memcmp(in.opcode, "\x8d\x65", 2) != 0)
				return false;
			path.has_pushed = false; /* compiled functions do not pop their arguments */
			if (!follow_flow(&search, &path, in))
				break;
		}
	}
	if (!search.seen[window->site] || popped[window->site] > 0)
		return false;
	*depth = -popped[window->site];
	return true;
}
