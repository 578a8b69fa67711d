#include "dso/symbolize/plt.h"

#include "dso/elf/bytes.h"
#include "dso/elf/relocations.h"
#include "dso/symbolize/plt_stub.h"

struct table {
	struct range range;
	Elf_Scn *section;
};

struct plt {
	struct workspace *work;
	const struct elf_file *file;
	VEC(struct table) tables;
	struct symtab dynamic;
	VEC(struct relocation) relocations;
	struct map by_slot; /* to a rank in `relocations` */
	/* Sections are read from the last, since .rela.plt follows the far larger .rela.dyn. */
	size_t unread_sections;
};

static bool is_plt(const char *name)
{
	return streq(name, ".plt") || starts_with(name, ".plt.") || streq(name, ".iplt");
}

struct plt *plt_open(struct workspace *work)
{
	struct plt *plt = workspace_new(work, struct plt);

	if (!plt)
		return NULL;
	plt->work = work;
	plt->file = work->binary.elf ? &work->binary : &work->debug;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(plt->file->elf, section));) {
		GElf_Shdr header;

		plt->unread_sections = elf_ndxscn(section);
		if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) &&
		    is_plt(elf_section_name(plt->file, &header)))
			workspace_push(
				work, &plt->tables,
				(struct table){ .range = { .start = header.sh_addr,
							   .end = header.sh_addr + header.sh_size },
						.section = section });
	}
	plt->dynamic = symtab_dynamic(work, plt->file);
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
		    !workspace_check(
			    plt->work,
			    index_section(plt, elf_getscn(plt->file->elf, plt->unread_sections--))))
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
	GElf_Shdr header;

	switch (stub.kind) {
	case STUB_SLOT:
		return find_by_slot(plt, stub.value, out);
	case STUB_GOT_SLOT:
		return find_by_slot(plt, (uint32_t)(got_pointer(file) + stub.value), out);
	case STUB_LAZY:
		if (file->header.e_machine == EM_386)
			return relocation_read(file, elf_file_section(file, ".rel.plt", &header),
					       stub.value / sizeof(Elf32_Rel), out);
		return relocation_read(file, elf_file_section(file, ".rela.plt", &header),
				       stub.value, out);
	default:
		return false;
	}
}

static const char *target_name(const struct plt *plt, const struct symbols *symbols, uint64_t stub,
			       const struct relocation *relocation)
{
	uint64_t resolver = relocation->addend;
	const struct symbol *symbol;
	GElf_Sym entry;

	if (relocation->kind == RELOCATION_SYMBOL)
		return symtab_entry(&plt->dynamic, relocation->symbol, &entry);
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

static void describe_stub(struct plt *plt, const struct symbols *symbols, const struct table *table,
			  uint64_t address, struct place *place)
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
			workspace_printf(plt->work, "%.*s@plt", (int)strcspn(name, "@"), name) ?:
												 "";
	else
		place->entry = stub.start;
}

bool plt_describe(struct plt *plt, const struct symbols *symbols, uint64_t address,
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
