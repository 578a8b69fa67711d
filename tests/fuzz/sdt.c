/* SDT notes, their operands, and the symbols that those name. A byte chooses the machine. */
#include "probe/operand.h"
#include "probe/scan.h"
#include "tests/fuzz/elf_forge.h"

static const unsigned machines[] = { EM_X86_64, EM_386, EM_AARCH64 };
static const struct forged_section sections[] = {
	{ .name = ".note.stapsdt", .type = SHT_NOTE },
	{ .name = ".symtab", .type = SHT_SYMTAB, .link = 3 },
	{ .name = ".strtab", .type = SHT_STRTAB },
	{ .name = ".stapsdt.base", .type = SHT_PROGBITS },
	{ .name = ".rodata", .type = SHT_PROGBITS },
};

static void check_operands(const struct elf_file *file, const char *arguments)
{
	AUTO_FREE char *copy = strdup(arguments);
	const char *list = copy, *before = copy;
	struct operand operand;
	uint64_t address;

	for (; operand_next(&list, file->header.e_machine, &operand); before = list) {
		INSIST(list > before);
		fuzz_touch(operand.text, operand.text_len);
		if (operand.kind == OPERAND_UNKNOWN)
			continue;
		INSIST(operand.size && operand.size <= 8);
		INSIST(memchr(operand.symbol, 0, sizeof(operand.symbol)));
		INSIST(memchr(operand.base.name, 0, sizeof(operand.base.name)));
		INSIST(operand.base.shift + operand.base.bits <= 64);
		INSIST(operand.index.shift + operand.index.bits <= 64);
		if (*operand.symbol)
			scan_symbol(file, operand.symbol, &address);
	}
}

static void run(struct cursor in)
{
	unsigned machine = machines[cursor_u8(&in) % ARRAY_SIZE(machines)];
	AUTO_CLOSE int fd = elf_forge(machine, sections, ARRAY_SIZE(sections), &in);
	AUTO(probe_sites_free) struct probe_sites sites = {};
	AUTO_FREE char *operands = fuzz_string(in);
	struct elf_file file;
	struct error err;

	INSIST(elf_file_open(&file, fd, &err));
	INSIST(scan_sdt(&file, "program", NULL, &sites));
	INSIST(scan_functions(&file, "program", "*(*", &sites));
	vec_each (site, &sites) {
		INSIST(site->offset < FORGED_AT(ARRAY_SIZE(sections)));
		check_operands(&file, site->arguments);
		scan_has_own_marker(&file, site->provider, site->name);
	}
	check_operands(&file, operands);
	elf_file_close(&file);
}

static void sow_one(struct seeds *seeds, uint8_t machine, const char *operands)
{
	AUTO(buffer_free) struct buffer body = {};
	struct buffer seed = {};

	for (size_t i = 0; i < 3; i++)
		buffer_little_endian(&body, FORGED_AT(i == 1 ? 3 : 0),
				     machines[machine] == EM_386 ? 4 : 8);
	put_literal(&body, "shop\0order\0");
	buffer_bytes(&body, operands, strlen(operands) + 1);
	buffer_bytes(&seed, &machine, 1);
	buffer_bytes(&seed, (uint32_t[]){ sizeof("stapsdt"), body.len, 3 }, 12);
	put_literal(&seed, "stapsdt\0");
	buffer_bytes(&seed, body.at, body.len);
	put_literal(&seed, "\0\0\0" PART);
	put_symbol_parts(&seed, machine ? "total" : "_ZN4shop5orderEi", 16);
	put_literal(&seed, "\0" PART "\177trmark1mshop:order\0" PART);
	buffer_bytes(&seed, operands, strlen(operands));
	seed_take(seeds, &seed);
}

static void sow(struct seeds *seeds)
{
	sow_one(seeds, 0, "-4@%edi 8@-16(%rbp,%r8,4) 1@%ah 8@$0x10 8f@%xmm0 4@8+total(%rip)");
	sow_one(seeds, 0,
		"-4@edi 8@QWORD PTR -8[rbp+rax*8] 4@DWORD PTR total[rip+4] 8@OFFSET FLAT:a");
	sow_one(seeds, 1, "4@total@GOTOFF(%ebx) -2@%si 4@(,%eax,2) 4@$total+4 %eax");
	sow_one(seeds, 2, "-4@x0 8@[sp, 24] 4@[x1, x2, lsl 2] 8@w30 -4@12 8@[x0, #:lo12:total]");
}

FUZZ_TARGET("sdt", 3000)
