#include "probe/operand.h"

#include <ctype.h>
#include <elf.h>
#include <stdio.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$"

/* In the order of the x86-64 kernel's pt_regs, with the names of their 64, 32, 16 and 8 bits. */
static const char *const x86_registers[][5] = {
	{ "r15", "r15d", "r15w", "r15b" },  { "r14", "r14d", "r14w", "r14b" },
	{ "r13", "r13d", "r13w", "r13b" },  { "r12", "r12d", "r12w", "r12b" },
	{ "rbp", "ebp", "bp", "bpl" },	    { "rbx", "ebx", "bx", "bl", "bh" },
	{ "r11", "r11d", "r11w", "r11b" },  { "r10", "r10d", "r10w", "r10b" },
	{ "r9", "r9d", "r9w", "r9b" },	    { "r8", "r8d", "r8w", "r8b" },
	{ "rax", "eax", "ax", "al", "ah" }, { "rcx", "ecx", "cx", "cl", "ch" },
	{ "rdx", "edx", "dx", "dl", "dh" }, { "rsi", "esi", "si", "sil" },
	{ "rdi", "edi", "di", "dil" },	    [19] = { "rsp", "esp", "sp", "spl" },
};

unsigned operand_pc_saved_at(unsigned machine)
{
	return 8 * (machine == EM_AARCH64 ? 32 : 16);
}

static bool find_x86_register(const char *word, struct cpu_register *found)
{
	for (size_t i = 0; i < ARRAY_SIZE(x86_registers); i++) {
		const char *const *names = x86_registers[i];

		for (unsigned part = 0; part < ARRAY_SIZE(*x86_registers) && names[part]; part++) {
			if (!streq(word, names[part]))
				continue;
			*found = (struct cpu_register){ .name = "",
							.saved_at = 8 * i,
							.shift = part == 4 ? 8 : 0,
							.bits = 64 >> MIN(part, 3) };
			snprintf(found->name, sizeof(found->name), "%s",
				 names[isdigit(names[0][1]) ? 0 : 2]);
			return true;
		}
	}
	return false;
}

static bool find_aarch64_register(const char *word, struct cpu_register *found)
{
	char *end;
	unsigned long number = strtoul(word + 1, &end, 10);

	if (streq(word, "sp")) {
		*found = (struct cpu_register){ .name = "sp", .saved_at = 8 * 31, .bits = 64 };
		return true;
	}
	if ((*word != 'x' && *word != 'w') || end == word + 1 || *end || number > 30)
		return false;
	*found = (struct cpu_register){ .name = "",
					.saved_at = 8 * number,
					.bits = *word == 'x' ? 64 : 32 };
	snprintf(found->name, sizeof(found->name), "x%u", (unsigned)number);
	return true;
}

bool cpu_register_find(unsigned machine, const char *name, struct cpu_register *found)
{
	return (machine == EM_AARCH64 ? find_aarch64_register : find_x86_register)(name, found);
}

struct operand_parser {
	struct operand *operand;
	unsigned machine;
	const char *at, *end;
	bool is_att;	/* where a word without % is never a register */
	bool is_inside; /* brackets or parentheses */
	bool is_memory, is_immediate, is_negative, is_relative;
	unsigned commas;
	enum {
		FOR_DISPLACEMENT,
		FOR_SCALE,
		FOR_SHIFT
	} next_number;
};

static bool take_number(struct operand_parser *parser)
{
	struct operand *operand = parser->operand;
	char *end;
	uint64_t value = strtoull(parser->at, &end, 0);

	parser->at = end;
	if (parser->next_number == FOR_SHIFT)
		operand->scale = value < 8 ? 1U << value : 0;
	else if (parser->next_number == FOR_SCALE || *end == '*' ||
		 (parser->is_att && parser->commas == 2))
		operand->scale = value <= 8 ? value : 0;
	else
		operand->displacement = (int64_t)((uint64_t)operand->displacement +
						  (parser->is_negative ? -value : value));
	parser->is_negative = false;
	parser->next_number = FOR_DISPLACEMENT;
	return operand->scale;
}

static bool take_register(struct operand_parser *parser, struct cpu_register found)
{
	struct operand *operand = parser->operand;
	bool is_index = *operand->base.name || *parser->at == '*' ||
			parser->next_number == FOR_SCALE || (parser->is_att && parser->commas);

	if (parser->is_negative || (is_index && (*operand->index.name || !parser->is_inside)))
		return false;
	parser->next_number = FOR_DISPLACEMENT;
	*(is_index ? &operand->index : &operand->base) = found;
	return true;
}

static bool is_other_register(const char *word)
{
	return (strchr("xyz", word[0]) && starts_with(word + 1, "mm")) || streq(word, "st");
}

static bool take_word(struct operand_parser *parser)
{
	struct operand *operand = parser->operand;
	bool has_percent = *parser->at == '%';
	size_t len = strspn(parser->at += has_percent, WORD_CHARACTERS);
	char word[sizeof(operand->symbol)];
	struct cpu_register found;

	if (!len ||
	    (size_t)snprintf(word, sizeof(word), "%.*s", (int)len, parser->at) >= sizeof(word))
		return false;
	parser->at += len;
	/* A symbol relative to the instruction pointer is simply that symbol. */
	if (streq(word, "rip") && parser->is_inside)
		return parser->is_relative = true;
	if (strncasecmp(parser->at, " ptr ", strlen(" ptr ")) == 0) {
		parser->at += strlen(" ptr ");
		return parser->is_memory = true;
	}
	if (parser->machine == EM_AARCH64 && (streq(word, "lsl") || streq(word, "uxtw"))) {
		parser->next_number = FOR_SHIFT;
		return true;
	}
	if ((has_percent || !parser->is_att) && cpu_register_find(parser->machine, word, &found))
		return take_register(parser, found);
	if (has_percent || *operand->symbol || parser->is_negative ||
	    parser->machine == EM_AARCH64 ||
	    (!parser->is_att && !parser->is_memory && is_other_register(word)))
		return false;
	memcpy(operand->symbol, word, len + 1);
	parser->is_memory |= !parser->is_immediate;
	operand->is_from_got = parser->machine == EM_386 && starts_with(parser->at, "@GOTOFF");
	parser->at += operand->is_from_got ? strlen("@GOTOFF") : 0;
	return true;
}

/* What is not here, such as the colon of a segment or the @ of a relocation, cannot be read. */
static bool take_sign(struct operand_parser *parser)
{
	char sign = *parser->at++;

	parser->is_immediate |= sign == '$';
	parser->is_negative |= sign == '-';
	parser->commas += sign == ',';
	parser->is_inside |= sign == '(' || sign == '[';
	parser->is_memory |= parser->is_inside;
	if (sign == '*')
		parser->next_number = FOR_SCALE;
	return strchr("$#-+,*()[] ", sign);
}

static enum operand_kind parse_place(struct operand_parser *parser)
{
	const struct operand *operand = parser->operand;

	parser->is_att = memchr(parser->at, '%', parser->end - parser->at) || *parser->at == '$';
	if (parser->at == parser->end)
		return OPERAND_UNKNOWN;
	while (parser->at < parser->end) {
		unsigned char next = *parser->at;

		if (!(isdigit(next)			   ? take_number(parser) :
		      isalpha(next) || strchr("%_.", next) ? take_word(parser) :
							     take_sign(parser)))
			return OPERAND_UNKNOWN;
	}
	if (parser->is_relative && !*operand->symbol)
		return OPERAND_UNKNOWN;
	if (parser->is_memory)
		return OPERAND_MEMORY;
	return *operand->base.name ? OPERAND_REGISTER : OPERAND_CONSTANT;
}

/* The length of "-8@" or "4f@", or 0. */
static size_t size_length(const char *text)
{
	size_t sign = *text == '-', digits = strspn(text + sign, "0123456789");
	size_t len = sign + digits + (text[sign + digits] == 'f');

	return digits && text[len] == '@' ? len + 1 : 0;
}

bool operand_next(const char **list, unsigned machine, struct operand *operand)
{
	const char *start = *list + strspn(*list, " "), *end = start;
	size_t prefix = size_length(start);
	struct operand_parser parser = { .operand = operand,
					 .machine = machine,
					 .at = start + prefix };

	/* An operand may have spaces in it, unless the note is so old that it gives no sizes. */
	while (*end && (*end != ' ' || (prefix && !size_length(end + 1))))
		end++;
	*list = parser.end = end;
	*operand = (struct operand){ .size = machine == EM_386 ? 4 : 8,
				     .scale = 1,
				     .text = start,
				     .text_len = (int)(end - start) };
	if (prefix) {
		operand->is_signed = *start == '-';
		operand->size = strtoul(start + operand->is_signed, NULL, 10);
		operand->is_float = start[prefix - 2] == 'f';
	}
	if (operand->size && operand->size <= 8 && powerof2(operand->size) &&
	    (!operand->is_float || operand->size >= 4))
		operand->kind = parse_place(&parser);
	return end > start;
}
