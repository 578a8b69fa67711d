#include "dso/symbolize/plt.h"

#include "dso/elf/bytes.h"
#include "dso/elf/relocations.h"
#include "dso/elf/symtab.h"

struct plt_section {
	struct range range;
	Elf_Scn *section;
};

struct plt {
	struct dso_module *mod;
	const struct elf_file *file;
	VEC(struct plt_section) tables;
	struct symtab dynamic;
	VEC(struct relocation) relocations;
	struct map by_slot; /* to a rank in `relocations` */
	/* Sections are read from the last, since .rela.plt follows the far larger .rela.dyn. */
	size_t unread_sections;
};

struct plt_stub {
	enum {
		STUB_UNKNOWN,
		STUB_SLOT,     /* jumps through the slot at `value` */
		STUB_GOT_SLOT, /* the same, counted from the GOT pointer of i386 */
		STUB_LAZY,     /* pushes `value` to tell the dynamic linker its relocation */
	} kind;
	uint64_t value;
	uint64_t start;
};

static bool skip(struct cursor *in, const char *bytes)
{
	size_t size = strlen(bytes);

	if (in->left < size || memcmp(in->at, bytes, size) != 0)
		return false;
	cursor_take(in, size);
	return true;
}

static struct plt_stub decode_x86_at(bool is_64, struct cursor code, uint64_t base, uint64_t offset)
{
	struct plt_stub stub = { .start = base + offset };
	struct cursor in = cursor_from(code, offset);
	bool has_endbr = skip(&in, is_64 ? "\xf3\x0f\x1e\xfa" : "\xf3\x0f\x1e\xfb");

	/* mold passes the relocation in a register: mov $N, %r11d or %ecx. */
	if (skip(&in, is_64 ? "\x41\xbb" : "\xb9"))
		cursor_u32(&in);
	skip(&in, "\xf2"); /* bnd */
	/* lld's retpoline stubs load the slot: into %r11, or into %eax once that is pushed. */
	if (skip(&in, "\xff\x25") || skip(&in, is_64 ? "\x4c\x8b\x1d" : "\x50\xa1")) {
		stub.kind = STUB_SLOT;
		stub.value = cursor_u32(&in);
		if (is_64)
			stub.value = base + (code.left - in.left) + sign_extend(stub.value, 32);
	} else if (!is_64 && (skip(&in, "\xff\xa3") || skip(&in, "\x50\x8b\x83"))) {
		stub.kind = STUB_GOT_SLOT;
		stub.value = cursor_u32(&in);
	} else if (has_endbr && skip(&in, "\x68")) {
		stub.kind = STUB_LAZY;
		stub.value = cursor_u32(&in);
	}
	return in.overran ? (struct plt_stub){} : stub;
}

/* Stubs take 8 or 16 bytes, and the second half of a long one never reads as a short one. */
static struct plt_stub decode_x86(bool is_64, struct cursor code, uint64_t base, uint64_t offset)
{
	struct plt_stub stub = decode_x86_at(is_64, code, base, offset - offset % 8);

	return stub.kind ? stub : decode_x86_at(is_64, code, base, offset - offset % 16);
}

#define A64_BTI_C 0xd503245f
#define A64_BR_X17 0xd61f0220
#define A64_LONGEST_STUB 6

static uint32_t a64_instruction(struct cursor code, uint64_t index)
{
	return cursor_item(&code, index, sizeof(uint32_t));
}

static bool a64_is_adrp_x16(uint32_t instruction)
{
	return (instruction & 0x9f00001f) == 0x90000010;
}

/* [bti c;] adrp x16, PAGE; ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; [autia1716;] br x17 */
static struct plt_stub decode_a64(struct cursor code, uint64_t base, uint64_t offset)
{
	uint64_t at = offset / 4, first = at - MIN(at, A64_LONGEST_STUB), page;
	uint32_t adrp, ldr;

	at += a64_instruction(code, at) == A64_BTI_C;
	while (!a64_is_adrp_x16(adrp = a64_instruction(code, at)))
		if (at == first || a64_instruction(code, --at) == A64_BR_X17)
			return (struct plt_stub){};
	ldr = a64_instruction(code, at + 1);
	if ((ldr & 0xffc003ff) != 0xf9400211)
		return (struct plt_stub){};
	page = ((base + 4 * at) >> 12) + sign_extend((adrp >> 5) << 2 | ((adrp >> 29) & 3), 21);
	at -= at && a64_instruction(code, at - 1) == A64_BTI_C;
	return (struct plt_stub){ .kind = STUB_SLOT,
				  .value = (page << 12) + 8 * (uint64_t)((ldr >> 10) & 0xfff),
				  .start = base + 4 * at };
}

/* The stub that holds `address`, in the table `code` that lies at `base`. */
static struct plt_stub plt_stub_decode(unsigned machine, struct cursor code, uint64_t base,
				       uint64_t address)
{
	switch (machine) {
	case EM_X86_64:
	case EM_386:
		return decode_x86(machine == EM_X86_64, code, base, address - base);
	case EM_AARCH64:
		return decode_a64(code, base, address - base);
	default:
		return (struct plt_stub){};
	}
}

static bool is_plt(const char *name)
{
	return streq(name, ".plt") || starts_with(name, ".plt.") || streq(name, ".iplt");
}

struct plt *plt_open(struct dso_module *mod)
{
	struct plt *plt = module_new(mod, struct plt);

	if (!plt)
		return NULL;
	plt->mod = mod;
	plt->file = module_elf(mod);
	elf_each_section (section, plt->file) {
		GElf_Shdr header = section.header;
		struct range range = range_of(header.sh_addr, header.sh_size);

		plt->unread_sections = elf_ndxscn(section.scn);
		if ((header.sh_flags & SHF_EXECINSTR) &&
		    is_plt(elf_section_name(plt->file, &header)))
			module_push(mod, &plt->tables,
				    (struct plt_section){ .range = range, .section = section.scn });
	}
	plt->dynamic = symtab_dynamic(plt->file);
	return plt;
}

void plt_close(struct plt *plt)
{
	if (!plt)
		return;
	vec_free(&plt->tables);
	vec_free(&plt->relocations);
	map_free(&plt->by_slot);
}

static bool index_section(struct plt *plt, Elf_Scn *section)
{
	struct relocation found;

	for (size_t i = 0; relocation_read(plt->file, section, i, &found); i++)
		if ((found.kind == RELOCATION_SYMBOL || found.kind == RELOCATION_RESOLVED) &&
		    !(vec_push(&plt->relocations, found) &&
		      map_put(&plt->by_slot, found.slot, 0, plt->relocations.len)))
			return false;
	return true;
}

static bool find_by_slot(struct plt *plt, uint64_t slot, struct relocation *out)
{
	size_t rank;

	while (!(rank = map_get(&plt->by_slot, slot, 0)))
		if (!plt->unread_sections ||
		    !module_check(plt->mod, index_section(plt, elf_getscn(plt->file->elf,
									  plt->unread_sections--))))
			return false;
	*out = plt->relocations.at[rank - 1];
	return true;
}

/* What %ebx holds in i386's stubs: the address of .got.plt, but for mold that of .got. */
static uint64_t got_pointer(const struct elf_file *file)
{
	static const char mold_header[] = "\xf3\x0f\x1e\xfb\x51"; /* endbr32; push %ecx */
	struct cursor code = elf_file_bytes(file, ".plt");
	bool is_mold = code.left >= strlen(mold_header) &&
		       memcmp(code.at, mold_header, strlen(mold_header)) == 0;
	GElf_Shdr header;

	if ((!is_mold && elf_file_section(file, ".got.plt", &header)) ||
	    elf_file_section(file, ".got", &header))
		return header.sh_addr;
	return 0;
}

static bool find_relocation(struct plt *plt, struct plt_stub stub, struct relocation *out)
{
	const struct elf_file *file = plt->file;

	switch (stub.kind) {
	case STUB_SLOT:
		return find_by_slot(plt, stub.value, out);
	case STUB_GOT_SLOT:
		return find_by_slot(plt, (uint32_t)(got_pointer(file) + stub.value), out);
	case STUB_LAZY:
		if (file->header.e_machine == EM_386)
			return relocation_read(file, elf_file_section(file, ".rel.plt", NULL),
					       stub.value / sizeof(Elf32_Rel), out);
		return relocation_read(file, elf_file_section(file, ".rela.plt", NULL), stub.value,
				       out);
	default:
		return false;
	}
}

static const char *target_name(const struct plt *plt, const struct code_symbols *symbols,
			       uint64_t stub, const struct relocation *relocation)
{
	uint64_t resolver = relocation->addend;
	const struct code_symbol *symbol;
	struct elf_symbol imported = { .index = relocation->symbol };

	if (relocation->kind == RELOCATION_SYMBOL)
		return symtab_read(&plt->dynamic, &imported) ? imported.name : NULL;
	if (relocation->kind != RELOCATION_RESOLVED)
		return NULL;
	if (!resolver) {
		struct cursor slot = elf_bytes_at(plt->file, relocation->slot);

		resolver = cursor_little_endian(&slot, elf_word_size(plt->file));
	}
	symbol = symbols_starting_at(symbols, resolver);
	if (symbol && symbol->is_resolver)
		return symbol->name;
	/* Where the stub serves as the function's address, lld moves the symbol to it. */
	symbol = symbols_starting_at(symbols, stub);
	return symbol && !strchr(symbol->name, '$') ? symbol->name : NULL;
}

static void describe_stub(struct plt *plt, const struct code_symbols *symbols,
			  const struct plt_section *table, uint64_t address, struct place *place)
{
	struct plt_stub stub =
		plt_stub_decode(plt->file->header.e_machine, elf_section_bytes(table->section),
				table->range.start, address);
	struct relocation relocation;
	const char *name;

	if (!find_relocation(plt, stub, &relocation)) {
		place->entry = table->range.start;
		return;
	}
	name = target_name(plt, symbols, stub.start, &relocation);
	if (name && *name)
		place->function =
			module_printf(plt->mod, "%.*s@plt", (int)strcspn(name, "@"), name) ?: "";
	else
		place->entry = stub.start;
}

bool plt_describe(struct plt *plt, const struct code_symbols *symbols, uint64_t address,
		  struct place *place)
{
	vec_each (table, &plt->tables) {
		if (range_holds(table->range, address)) {
			describe_stub(plt, symbols, table, address, place);
			return true;
		}
	}
	return false;
}
