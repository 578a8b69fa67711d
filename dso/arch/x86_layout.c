#include "dso/arch/x86_layout.h"

static bool is_callee_saved(const struct x86_machine *machine, unsigned number)
{
	const struct arch *arch = machine->word == 8 ? &arch_x86_64 : &arch_i386;

	return arch->callee_saved >> x86_dwarf_number(machine->word, number) & 1;
}

static bool holds_its_own(const struct x86_machine *machine, unsigned number)
{
	return term_equals(machine->registers[number], (struct term){ .symbol = number });
}

/*
 * A callee-saved register may be `at` an address that is counted like the frame's `end`, or like
 * what `base` holds in the layout: `base_value`.
 */
static void note_register(const struct x86_machine *machine, unsigned number, struct term at,
			  struct term end, unsigned base, struct term base_value,
			  struct frame_layout *layout)
{
	unsigned dwarf = x86_dwarf_number(machine->word, number);
	struct term from = at.symbol == end.symbol ? end : base_value;

	if (at.symbol == from.symbol) {
		layout->saved |= UINT64_C(1) << dwarf;
		layout->saved_at[dwarf] = term_plus(at, -(int64_t)from.offset).offset;
		if (at.symbol != end.symbol)
			layout->saved_from[dwarf] = x86_dwarf_number(machine->word, base) + 1;
	} else if (!holds_its_own(machine, number)) {
		layout->lost |= UINT64_C(1) << dwarf;
	}
}

/* What is pushed may be loaded again by the frame pointer, and so seem to be something else. */
static struct term unalias(const struct x86_machine *machine, struct term term)
{
	for (unsigned i = 0; i < machine->store_count; i++) {
		struct term value = machine->stores[i].value;

		if (term.symbol >= FIRST_NEW_SYMBOL && value.symbol < X86_REGISTERS &&
		    value.symbol != X86_SP && machine->stores[i].address.symbol == X86_SP &&
		    machine->registers[value.symbol].symbol == term.symbol)
			return term_plus(value, term.offset);
	}
	return term;
}

/* For a function that takes its return address off the stack, to put something beneath it. */
static bool layout_from_odd_exit(const struct x86_machine *machine, struct term address,
				 struct frame_layout *layout)
{
	struct term fp = machine->registers[X86_BP];

	*layout = (struct frame_layout){ .base = x86_dwarf_number(machine->word, X86_SP),
					 .builds_callers_frame = fp.symbol == X86_SP };
	if (layout->builds_callers_frame)
		layout->size = term_plus(fp, machine->word).offset;
	else if (!holds_its_own(machine, X86_BP))
		return false;
	if (address.symbol < X86_REGISTERS && !address.offset)
		layout->return_in = x86_dwarf_number(machine->word, address.symbol) + 1;
	return layout->return_in || address.symbol >= X86_REGISTERS;
}

enum x86_exit x86_layout_from_exit(struct x86_machine *machine, struct term target,
				   struct frame_layout *layout)
{
	struct term sp = machine->registers[X86_SP], call = machine->highest_call;
	struct term address = x86_load(machine, sp);
	struct term slot = x86_origin(machine, address);
	struct term record = x86_origin(machine, machine->registers[X86_BP]), end, base;

	if (call.symbol == SYMBOL_UNKNOWN && (sp.symbol == X86_SP || machine->has_grown_in_loop) &&
	    (address.symbol < X86_REGISTERS || term_equals(slot, machine->registers[X86_BP])))
		return layout_from_odd_exit(machine, address, layout) ? EXIT_KNOWN : EXIT_UNKNOWN;
	/* A frame record is right even past callees that pop their arguments, as V8's do. */
	if (slot.symbol == X86_SP && term_equals(record, (struct term){ .symbol = X86_BP }))
		slot = term_plus(record, machine->word);
	base = slot = unalias(machine, slot);
	end = term_plus(slot, machine->word);
	/* A call that was made with an empty frame, or less, did not return. */
	if (slot.symbol == call.symbol && slot.offset <= call.offset)
		return EXIT_OF_ANOTHER;
	if (slot.symbol >= X86_REGISTERS)
		base = machine->symbols->loaded_from[slot.symbol];
	if (base.symbol >= X86_REGISTERS || (base.symbol == X86_SP && base.offset < 0))
		return base.symbol == X86_SP && call.symbol != SYMBOL_UNKNOWN ? EXIT_OF_ANOTHER :
										EXIT_UNKNOWN;
	/* A stack pointer that is kept outside the frame is that of another fiber. */
	if (slot.symbol >= X86_REGISTERS && base.symbol != X86_SP && base.symbol != X86_BP)
		return EXIT_UNKNOWN;
	*layout = (struct frame_layout){ .base = x86_dwarf_number(machine->word, base.symbol),
					 .size = end.offset,
					 .is_indirect = slot.symbol >= X86_REGISTERS,
					 .slot = base.offset };
	if (target.symbol < X86_REGISTERS && !target.offset && !layout->is_indirect)
		layout->jumps_by = x86_dwarf_number(machine->word, target.symbol) + 1;
	for (unsigned number = 0; number < X86_REGISTERS; number++) {
		struct term at = x86_origin(machine, machine->registers[number]);
		struct term from = { .symbol = at.symbol == X86_BP ? X86_BP : X86_SP };

		if (is_callee_saved(machine, number))
			note_register(machine, number, at, end, from.symbol, from, layout);
	}
	return EXIT_KNOWN;
}

static struct term where_stored(const struct x86_machine *machine, unsigned number)
{
	for (unsigned i = 0; i < machine->store_count; i++)
		if (term_equals(machine->stores[i].value, (struct term){ .symbol = number }))
			return machine->stores[i].address;
	return (struct term){ .symbol = SYMBOL_UNKNOWN };
}

/* A function that realigns its stack keeps where its frame ends, on it or in a register. */
static bool find_kept_end(const struct x86_machine *machine, struct term base,
			  struct frame_layout *layout)
{
	for (unsigned i = 0; i < machine->store_count; i++) {
		const struct x86_store *store = &machine->stores[i];

		if (store->value.symbol != X86_SP || store->address.symbol != base.symbol)
			continue;
		layout->is_indirect = true;
		layout->slot = term_plus(store->address, -(int64_t)base.offset).offset;
		layout->size = (int32_t)(machine->word - store->value.offset);
		return true;
	}
	for (unsigned number = 0; number < X86_REGISTERS; number++) {
		if (machine->registers[number].symbol != X86_SP)
			continue;
		layout->base = x86_dwarf_number(machine->word, number);
		layout->size = (int32_t)(machine->word - machine->registers[number].offset);
		return true;
	}
	return false;
}

/* A frame pointer is proof against alloca. */
bool x86_layout_from_entry(const struct x86_machine *machine, struct frame_layout *layout)
{
	struct term end = { .symbol = X86_SP, .offset = (int32_t)machine->word };
	bool has_record = term_equals(machine->registers[X86_BP], where_stored(machine, X86_BP));
	unsigned from = has_record ? X86_BP : X86_SP;
	struct term base = machine->registers[from];

	*layout = (struct frame_layout){ .base = x86_dwarf_number(machine->word, from),
					 .size = term_plus(end, -(int64_t)base.offset).offset };
	if (base.symbol != X86_SP && !find_kept_end(machine, base, layout))
		return false;
	for (unsigned number = 0; number < X86_REGISTERS; number++)
		if (is_callee_saved(machine, number))
			note_register(machine, number, where_stored(machine, number), end, from,
				      base, layout);
	return true;
}
