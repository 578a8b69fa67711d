#include "recorder/runtimes/jvm/interpreter.h"

#include "recorder/runtimes/jvm/exits.h"

#define WORD UINT64_C(8)
#define ENTRY_DESCRIPTION "method entry point (kind = "
#define BUILD_FRAME "\x55" SET_FRAME_POINTER
#define LEAVE 0xc9
#define SET_THREAD_FLAG "\x41\xc6\x87" /* movb to a member of the thread, since Java 25 */
#define SET_THREAD_FLAG_SIZE 8
/* From where a frame is left to the jump that follows. */
#define LONGEST_DEPARTURE 160
/* A method has at most 65,535 words of operands. */
#define LARGEST_FRAME MIB

/* In words below the frame pointer. Java 9 put the class between the method and the bytecode. */
#define SLOT_CALLER_SP 1
#define SLOT_METHOD 3
#define SLOT_BYTECODE(version) ((version) > 8 ? 8 : 7)

struct entry_codelet {
	struct range range; /* up to where its frame pointer is set, or else all of it */
	char intrinsic[64]; /* empty if it builds a frame */
};

static bool add_entry(struct jvm_entries *entries, uint64_t address, struct cursor code,
		      const char *kind)
{
	const uint8_t *build = memmem(code.at, code.left, BUILD_FRAME, strlen(BUILD_FRAME));
	struct entry_codelet entry = { .range = range_of(address, code.left) };

	if (build)
		entry.range.end = address + (build - code.at) + 2;
	else
		memcpy(entry.intrinsic, kind, MIN(strcspn(kind, ")"), sizeof(entry.intrinsic) - 1));
	return vec_push(&entries->all, entry);
}

static bool read_entries(struct jvm_entries *entries, const struct jvm *vm,
			 const struct jvm_blob *blob)
{
	uint64_t queue = jvm_get(vm, 0, INTERPRETER_QUEUE), at = jvm_get(vm, queue, QUEUE_BUFFER);
	uint64_t first = at - blob->code_address;
	struct cursor rest = cursor_slice(blob->code, first, first + jvm_get(vm, queue, QUEUE_END));

	while (rest.left) {
		struct cursor codelet = cursor_take(&rest, jvm_get_copied(vm, rest, CODELET_SIZE));
		char text[128];

		jvm_read_string(vm, jvm_get_copied(vm, codelet, CODELET_DESCRIPTION), text,
				sizeof(text));
		if (!*text ||
		    (starts_with(text, ENTRY_DESCRIPTION) &&
		     !add_entry(entries, at, codelet, text + strlen(ENTRY_DESCRIPTION)))) {
			entries->all.len = 0;
			break;
		}
		at += codelet.left;
	}
	return entries->all.len;
}

/* leave; pop the return address; mov the caller's stack pointer to rsp */
static bool is_departure(const uint8_t *code)
{
	if (*code++ != LEAVE)
		return false;
	if (memcmp(code, SET_THREAD_FLAG, strlen(SET_THREAD_FLAG)) == 0)
		code += SET_THREAD_FLAG_SIZE;
	code += *code == 0x41;
	return (code[0] & 0xf8) == 0x58 && (code[1] & 0xfe) == 0x48 && code[2] == 0x8b &&
	       (code[3] & 0xf8) == 0xe0;
}

static bool has_departed(struct cursor code, size_t offset)
{
	size_t at = offset;

	do {
		if (!at || offset - --at > LONGEST_DEPARTURE)
			return false;
	} while (!is_departure(code.at + at));
	while (at < offset) {
		struct flow flow = arch_x86_64.flow(code.at + at, WORD);

		/* A call that must align the stack has two ways, of which one jumps over the other.
		 */
		if (!flow.goes_on &&
		    (flow.kind != FLOW_JUMP || (uint64_t)flow.target > LONGEST_DEPARTURE))
			return false;
		at += flow.length;
	}
	return at == offset;
}

bool interpreter_place_at(struct jvm_entries *entries, const struct jvm *vm,
			  const struct jvm_blob *blob, uint64_t address,
			  struct interpreter_place *place)
{
	const struct entry_codelet *entry;

	if (!entries->all.len && !read_entries(entries, vm, blob))
		return false;
	entry = ranges_find(&entries->all, address);
	*place = (struct interpreter_place){ .phase = PHASE_FRAMELESS };
	if (entry && *entry->intrinsic)
		place->intrinsic = entry->intrinsic;
	else if (entry)
		place->phase = PHASE_ENTERING;
	else if (!has_departed(blob->code, address - blob->code_address))
		place->phase = PHASE_FRAMED;
	return true;
}

/* A slot that is yet to be pushed has its value in a register. */
static bool read_slot(const struct unwind_state *state, unsigned slot, unsigned reg,
		      uint64_t *value)
{
	uint64_t address = state->registers.value[JVM_RBP] - slot * WORD;

	return address < state->registers.value[JVM_RSP] ?
		       unwind_state_register(state, reg, value) :
		       unwind_state_read(state, address, value);
}

enum outcome interpreter_step(const struct jvm *vm, struct unwind_state *state,
			      struct interpreted_frame *frame)
{
	uint64_t fp, pc, sp;

	if (!unwind_state_register(state, JVM_RBP, &fp) ||
	    fp - state->registers.value[JVM_RSP] > LARGEST_FRAME)
		return OUTCOME_INVALID;
	read_slot(state, SLOT_METHOD, JVM_RBX, &frame->method);
	read_slot(state, SLOT_BYTECODE(vm->version), MAX_REGISTERS, &frame->saved_bytecode);
	unwind_state_register(state, JVM_R13, &frame->current_bytecode);
	if (!unwind_state_read(state, fp + WORD, &pc) ||
	    !read_slot(state, SLOT_CALLER_SP, JVM_R13, &sp) || !unwind_state_read(state, fp, &fp))
		return OUTCOME_OFF_STACK;
	exit_to(state, pc, sp, fp);
	return OUTCOME_DONE;
}
