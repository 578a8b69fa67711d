#include "dso/unwind/cfi_tables.h"

#include "base/parking.h"

void cfi_tables_open(struct cfi_tables *tables, const struct elf_file *file, int ticket)
{
	*tables = (struct cfi_tables){ .file = file, .ticket = ticket };
	tables->eh_frame.rows = dwarf_getcfi_elf(file->elf);
	tables->eh_frame.check = cfi_check_eh_frame(file);
}

void cfi_tables_close(struct cfi_tables *tables)
{
	dwarf_cfi_end(tables->eh_frame.rows);
	cfi_check_free(&tables->eh_frame.check);
	cfi_check_free(&tables->debug_frame.check);
	dwarf_file_close(&tables->dwarf);
}

/* Given the whole file, libdw would read and inflate all of its DWARF. */
static struct cfi_table *debug_frame(struct cfi_tables *tables)
{
	static const char *const sections[] = { ".debug_frame" };

	if (!tables->tried_debug_frame &&
	    dwarf_file_open(&tables->dwarf, tables->file, parked_borrow(tables->ticket), sections,
			    1)) {
		tables->debug_frame.rows = dwarf_getcfi(tables->dwarf.dwarf);
		tables->debug_frame.check = cfi_check_debug_frame(&tables->dwarf.sections.file);
	}
	tables->tried_debug_frame = true;
	return &tables->debug_frame;
}

static struct cfi_table *find_row(struct cfi_table *cfi, uint64_t address, Dwarf_Frame **row)
{
	return cfi->rows && cfi_is_bounded(&cfi->check, address) &&
			       dwarf_cfi_addrframe(cfi->rows, address, row) == 0 ?
		       cfi :
		       NULL;
}

struct cfi_table *cfi_tables_find(struct cfi_tables *tables, uint64_t address, Dwarf_Frame **row)
{
	return find_row(&tables->eh_frame, address, row) ?:
		       find_row(debug_frame(tables), address, row);
}
