#include "dso/unwind/compile.h"

#include "base/io.h"
#include "base/parking.h"

#define LONGEST_PROLOGUE 256

/* The bytes around an address; zero where the file has none. */
struct code_around {
	uint8_t before[CODE_BEFORE], after[CODE_AFTER];
};

/* It also readies the descriptor that libelf has, so it must precede the reading of any section. */
static int fd_of(const struct unwind_file *file)
{
	return parked_borrow(file->ticket);
}

static size_t read_by_address(void *context, uint64_t address, void *to, size_t size)
{
	const struct unwind_file *file = context;
	uint64_t offset;
	ssize_t got = loads_offset(file->elf.loads, address, &offset) ?
			      pread(fd_of(file), to, size, (off_t)offset) :
			      0;

	return MAX(got, 0);
}

static bool ends_fde(void *context, uint64_t address)
{
	struct unwind_file *file = context;

	return cfi_tables_bounds(&file->cfi, address - 1).end == address;
}

bool unwind_file_open(struct unwind_file *file, int ticket, const struct arch *arch,
		      struct arena *arena)
{
	struct error ignored;

	if (!elf_file_open(&file->elf, parked_borrow(ticket), &ignored) ||
	    file->elf.header.e_machine != arch->machine)
		return false;
	file->arch = arch;
	file->ticket = ticket;
	file->arena = arena;
	file->code = (struct code_source){
		.arch = arch, .read = read_by_address, .is_end = ends_fde, .context = file
	};
	file->go = go_table_open(&file->elf);
	cfi_tables_open(&file->cfi, &file->elf, ticket);
	return true;
}

void unwind_file_close(struct unwind_file *file)
{
	cfi_tables_close(&file->cfi);
	go_table_close(file->go);
	elf_file_close(&file->elf);
}

static struct code_around read_code(const struct unwind_file *file, uint64_t offset)
{
	struct code_around code = {};

	(void)read_at(fd_of(file), &code, sizeof(code), offset - CODE_BEFORE);
	return code;
}

static bool find_thunk(const struct unwind_file *file, uint64_t address, struct thunk *out)
{
	uint8_t code[2 * THUNK_REACH] = {};
	uint64_t offset;

	return file->arch->find_thunk && loads_offset(file->elf.loads, address, &offset) &&
	       pread(fd_of(file), code, sizeof(code), (off_t)(offset - THUNK_REACH)) >
		       THUNK_REACH &&
	       file->arch->find_thunk(code + THUNK_REACH, file->arch->word, out);
}

static bool has_pushed_in_thunk(const void *file, uint64_t address)
{
	struct thunk thunk;

	return find_thunk(file, address, &thunk) && thunk.pushed;
}

/* The code is read from where the row starts, as what precedes that may be another function. */
static void correct_row(const struct unwind_file *file, Dwarf_Frame *row, uint64_t address,
			struct rule *rule)
{
	const struct arch *arch = file->arch;
	bool is_unbuilt =
		rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->sp && !rule->cfa.offset;
	uint8_t code[2 * LONGEST_PROLOGUE + CODE_AFTER] = {};
	struct code_window window = { .code = code, .size = 2 * LONGEST_PROLOGUE };
	struct frame_layout layout;
	Dwarf_Addr start = address;

	dwarf_frame_info(row, &start, NULL, NULL);
	window.site = MIN(address - start, LONGEST_PROLOGUE);
	window.address = address - window.site;
	if (file->code.read(file->code.context, window.address, code, window.size) &&
	    arch->trace_frame(&window, is_unbuilt, &layout))
		rule_from_layout(rule, arch, &layout);
}

/*
 * In each retpoline gcc says that the frame has two words, as is true of a thunk that stands alone.
 * After an inline one, that holds for the rest of the function. True if the rule was affected.
 */
static bool undo_retpolines(const struct unwind_file *file, struct cfi_table *cfi, uint64_t address,
			    struct rule *rule)
{
	struct stray_test test = { .offset = UINT64_C(2) * file->arch->word,
				   .is_stray = has_pushed_in_thunk,
				   .context = file };
	uint64_t offset;

	if (!file->arch->find_thunk || rule->cfa.kind != IS_REGISTER ||
	    rule->cfa.offset != (int32_t)test.offset || rule->cfa.base == file->arch->fp ||
	    !cfi_offset_without_strays(&cfi->entry, address, &test, &offset))
		return false;
	rule->cfa.offset = (int32_t)offset;
	return true;
}

/* What assembly gets that is marked as a function, and has no other directive. */
static bool says_no_frame(const struct arch *arch, const struct rule *rule)
{
	return rule->kind == RULE_CALLER && rule->cfa.kind == IS_REGISTER &&
	       rule->cfa.base == arch->sp && rule->cfa.offset == (int32_t)arch->word;
}

/* The code that a row is for, from the address on. libdw's start is too early after a restore. */
static struct range rest_of_row(Dwarf_Frame *row, uint64_t address)
{
	Dwarf_Addr end = address + 1;

	dwarf_frame_info(row, NULL, &end, NULL);
	return (struct range){ .start = address, .end = end };
}

static bool is_only_row(const struct cfi_table *cfi, Dwarf_Frame *row)
{
	Dwarf_Addr start, end;

	return dwarf_frame_info(row, &start, &end, NULL) >= 0 && start == cfi->entry.range.start &&
	       end == cfi->entry.range.end;
}

/* If that is all that the CFI says of a function that does have a frame, it counts for nothing. */
static void check_no_frame(const struct unwind_file *file, const struct cfi_table *cfi,
			   Dwarf_Frame *row, uint64_t address, bool exact, struct rule *rule)
{
	bool is_blank = is_only_row(cfi, row);
	union rule_draft draft = { .room = "" };

	if (is_blank && !code_moves_sp(&file->code, cfi->entry.range))
		return;
	rule_from_exit(&draft.rule, &file->code, address + !exact, exact);
	if (is_blank && draft.rule.trace < TRACE_LIKELY) {
		union rule_draft since = { .room = "" };

		rule_from_entry(&since.rule, &file->code, cfi->entry.range.start, address + !exact,
				exact);
		/* The shortest way there is not the only one, if a loop pushes. */
		if (since.rule.trace >= TRACE_LIKELY) {
			draft = since;
			draft.rule.trace = TRACE_LIKELY;
		}
	}
	if (is_blank ||
	    (draft.rule.trace >= TRACE_LIKELY && !rule_has_same_frame(&draft.rule, rule)))
		memcpy(rule, &draft, rule_size(&draft.rule));
}

static bool compile_cfi(struct unwind_file *file, uint64_t address, bool exact, struct rule *rule)
{
	AUTO_FREE Dwarf_Frame *row = NULL;
	struct cfi_table *cfi = cfi_tables_find(&file->cfi, address, &row);

	if (!cfi)
		return true;
	if (!rule_from_cfi(rule, file->arch, row, file->arena))
		return false;
	undo_retpolines(file, cfi, address, rule);
	if (exact && rule->kind == RULE_CALLER && file->arch->trace_frame)
		correct_row(file, row, address, rule);
	if (says_no_frame(file->arch, rule))
		check_no_frame(file, cfi, row, address, exact, rule);
	return true;
}

static enum go_role go_role_of(const struct arch *arch, const struct go_frame *frame)
{
	if (arch != &arch_x86_64)
		return GO_NONE;
	if (!frame->writes_sp)
		return !frame->sp_delta			      ? GO_FRAMELESS :
		       streq(frame->name, "runtime.schedule") ? GO_SCHEDULES :
								GO_KEEPS_RECORD;
	if (streq(frame->name, "runtime.morestack"))
		return GO_GROWS_STACK;
	return frame->sp_delta ? GO_SWITCHES : GO_SKIPS_CALLER;
}

/*
 * False if it is not Go code. The scheduler's stack starts at mcall, which leaves a goroutine's,
 * and gogo belongs to neither the stack that it leaves nor the one that it enters.
 */
static bool compile_go(const struct unwind_file *file, uint64_t address, bool exact,
		       struct rule *rule)
{
	struct go_frame frame;
	enum go_role role;

	if (!file->go || !go_table_frame(file->go, address, &frame))
		return false;
	/* Go takes its signal handler for a root, since it reads no signal frames. */
	frame.is_top &= file->arch != &arch_x86_64 || !streq(frame.name, "runtime.sigtramp");
	if (frame.is_top || streq(frame.name, "runtime.mcall") || streq(frame.name, "gogo")) {
		rule->kind = RULE_ROOT;
		return true;
	}
	role = go_role_of(file->arch, &frame);
	if (frame.writes_sp && !role)
		return true;
	rule_from_frame_size(rule, file->arch, frame.sp_delta);
	if (role && frame.sp_delta && !exact)
		rule_add_frame_record(rule, file->arch);
	rule->go_role = role;
	/* A signal handler makes it seem that the interrupted instruction called these. */
	rule->was_injected = !file->arch->link && (streq(frame.name, "runtime.asyncPreempt") ||
						   streq(frame.name, "runtime.sigpanic") ||
						   streq(frame.name, "runtime.sigpanic0"));
	return true;
}

static bool compile_tables(struct unwind_file *file, uint64_t address, bool exact,
			   struct rule *rule)
{
	return compile_go(file, address, exact, rule) || compile_cfi(file, address, exact, rule);
}

/* The frame is as it was where the thunk began, but for what the thunk has pushed. */
static bool compile_thunk(struct unwind_file *file, uint64_t address, struct thunk thunk,
			  struct rule *rule)
{
	const struct arch *arch = file->arch;

	address -= thunk.from_start;
	if (!thunk.is_frameless && !compile_tables(file, address, true, rule))
		return false;
	if (thunk.is_frameless)
		rule_from_frame_size(rule, arch, 0);
	else if (rule->kind == RULE_NONE)
		rule_from_exit(rule, &file->code, address, true);
	if (rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->sp)
		rule->cfa.offset += (int32_t)thunk.pushed;
	return true;
}

static bool is_trampoline(const struct trampoline *trampoline, const struct code_around *code,
			  bool exact)
{
	const uint8_t *earlier = (const uint8_t *)code + CODE_BEFORE - trampoline->call_at;

	return memcmp(code->after, trampoline->code, trampoline->size) == 0 ||
	       (exact && memcmp(earlier, trampoline->code, trampoline->size) == 0);
}

/* A sample in its system call has the address of what follows it: padding, or a trap. */
static bool ends_trampoline(const struct arch *arch, const struct code_around *code,
			    const struct rule *rule)
{
	return memcmp(code->before, arch->trampoline.code + arch->trampoline.size - CODE_BEFORE,
		      CODE_BEFORE) == 0 &&
	       (rule->kind == RULE_NONE || !arch->flow(code->after, arch->word).goes_on);
}

bool compile_best(struct unwind_file *file, uint64_t offset, bool exact, struct rule *rule)
{
	const struct arch *arch = file->arch;
	struct code_around code = read_code(file, offset);
	struct thunk thunk;
	uint64_t address;
	int64_t target;

	if (is_trampoline(&arch->trampoline, &code, exact)) {
		rule_from_trampoline(rule, arch);
		return true;
	}
	if (!loads_address(file->elf.loads, offset - !exact, &address))
		return true;
	if (exact && find_thunk(file, address, &thunk))
		return compile_thunk(file, address, thunk, rule);
	if (!compile_tables(file, address, exact, rule))
		return false;
	if (exact && arch == &arch_x86_64 && ends_trampoline(arch, &code, rule))
		rule_from_trampoline(rule, arch);
	if (rule->kind == RULE_NONE && exact && arch->is_leaving(code.after))
		rule_from_frame_size(rule, arch, 0);
	if (rule->kind == RULE_NONE && !rule->trace)
		rule_from_exit(rule, &file->code, address + !exact, exact);
	rule->follows_call = arch->call_before((const uint8_t *)&code, &target) != CALL_NONE;
	return true;
}

struct row_end {
	const struct unwind_file *file;
	uint64_t address;
};

static bool is_thunk_at_end(const void *context, uint64_t address)
{
	const struct row_end *end = context;

	return address == end->address && has_pushed_in_thunk(end->file, address);
}

/* gcc starts a row of two words within each thunk. A thunk with one row ends where that does. */
static bool ends_in_thunk(const struct unwind_file *file, const struct cfi_table *cfi,
			  const struct rule *rule, uint64_t end)
{
	struct stray_test test = { .offset = UINT64_C(2) * file->arch->word,
				   .is_stray = is_thunk_at_end,
				   .context = &(struct row_end){ .file = file, .address = end } };
	uint64_t ignored;

	if (end < cfi->entry.range.end)
		return cfi_offset_without_strays(&cfi->entry, end, &test, &ignored);
	return rule->cfa.offset == (int32_t)file->arch->word && has_pushed_in_thunk(file, end - 1);
}

bool compile_row(struct unwind_file *file, uint64_t offset, struct rule *rule,
		 struct range *offsets)
{
	AUTO_FREE Dwarf_Frame *row = NULL;
	struct cfi_table *cfi;
	struct range range;
	uint64_t address;

	if (file->go || file->arch->trace_frame ||
	    !loads_address(file->elf.loads, offset, &address))
		return false;
	cfi = cfi_tables_find(&file->cfi, address, &row);
	/* In .debug_frame gcc starts no row for a thunk. */
	if (!cfi || !cfi->entry.section.is_eh ||
	    !rule_from_cfi(rule, file->arch, row, file->arena) || rule->kind != RULE_CALLER ||
	    undo_retpolines(file, cfi, address, rule))
		return false;
	range = is_only_row(cfi, row) ? cfi->entry.range : rest_of_row(row, address);
	*offsets = range_of(offset - MIN(offset, address - range.start), range.end - range.start);
	return !ends_in_thunk(file, cfi, rule, range.end) &&
	       !(says_no_frame(file->arch, rule) && code_moves_sp(&file->code, range));
}

/* False for a place in a thunk, which no reading of the code makes sense of. */
static bool address_to_read(const struct unwind_file *file, uint64_t offset, bool exact,
			    uint64_t *address)
{
	struct thunk thunk;

	if (!loads_address(file->elf.loads, offset - !exact, address))
		return false;
	*address += !exact;
	return !exact || !find_thunk(file, *address, &thunk);
}

void compile_traced(const struct unwind_file *file, uint64_t offset, bool exact, struct rule *rule)
{
	uint64_t address;

	if (address_to_read(file, offset, exact, &address))
		rule_from_exit(rule, &file->code, address, exact);
}

void compile_since(const struct unwind_file *file, uint64_t entry, uint64_t offset, bool exact,
		   struct rule *rule)
{
	uint64_t address = OFFSET_ELSEWHERE;

	if ((offset == OFFSET_ELSEWHERE || address_to_read(file, offset, exact, &address)) &&
	    loads_address(file->elf.loads, entry, &entry))
		rule_from_entry(rule, &file->code, entry, address, exact);
}

struct entry_scan unwind_file_scan(const struct unwind_file *file, uint64_t offset, bool exact)
{
	uint8_t code[ENTRY_SCAN_BEFORE + ENTRY_SCAN_AFTER + CODE_AFTER] = {};
	size_t before = MIN(offset, ENTRY_SCAN_BEFORE);
	uint64_t address;

	/* The file may end sooner. */
	if (!address_to_read(file, offset, exact, &address) ||
	    pread(fd_of(file), code, before + ENTRY_SCAN_AFTER, (off_t)(offset - before)) <
		    (ssize_t)before)
		return (struct entry_scan){};
	return file->arch->scan_entry(&(struct code_window){ .code = code,
							     .size = before + ENTRY_SCAN_AFTER,
							     .site = before,
							     .address = address - before },
				      file->arch->word);
}

struct flow unwind_file_flow(const struct unwind_file *file, uint64_t offset)
{
	struct code_around code = read_code(file, offset);

	return file->arch->flow(code.after, file->arch->word);
}

bool unwind_file_callee(const struct unwind_file *file, uint64_t offset, uint64_t *target)
{
	struct code_around code = read_code(file, offset);
	int64_t distance = 0;
	uint64_t address;

	return file->arch->call_before((const uint8_t *)&code, &distance) == CALL_DIRECT &&
	       loads_address(file->elf.loads, offset, &address) &&
	       loads_offset(file->elf.loads, address + distance, target);
}

bool unwind_file_frame_depth(struct unwind_file *file, uint64_t offset, bool exact, uint32_t *depth)
{
	uint64_t address, entry;

	if (!loads_address(file->elf.loads, offset, &address))
		return false;
	entry = cfi_tables_bounds(&file->cfi, address - !exact).start;
	return entry && code_frame_depth(&file->code, entry, address, exact, depth);
}
