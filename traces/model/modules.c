#include "traces/model/modules.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

enum { NAME_BYTES = 192, MOST_EXPRESSION_BYTES = 2048, MOST_REPEATS = 12 };

/* Python's \d, \w, (?: and lazy repeats in POSIX's terms. `out` has room for 7 times the text. */
static bool translate(const char *text, char *out)
{
    int repeats = 0; /* regcomp copies what a + repeats, so nested ones double its work */
    bool is_in_set = false;
    out = stpcpy(out, "^(");
    for (const char *at = text; *at; at++) {
        if (*at == '\\' && (at[1] == 'd' || at[1] == 'w')) {
            out += sprintf(out, is_in_set ? "%s" : "[%s]", *++at == 'd' ? "0-9" : "[:alnum:]_");
        } else if (*at == '\\') {
            if (!*++at || strchr(WORD_LETTERS, *at))
                return false;
            out += sprintf(out, is_in_set ? "%c" : "\\%c", *at);
        } else {
            *out++ = *at;
            is_in_set = *at == '[' || (is_in_set && *at != ']');
            repeats += *at == '+';
            if (*at == '{' && (++repeats > 3 || strspn(at + 1, DIGITS ",") > 3))
                return false;
            if (strncmp(at, "(?:", 3) == 0)
                at += 2;
            else if (!is_in_set && at[1] == '?' && *at == '(')
                return false;
            else if (!is_in_set && at[1] == '?' && strchr("*+?}", *at))
                at++;
        }
    }
    memcpy(out, ")", sizeof ")");
    return repeats <= MOST_REPEATS;
}

static bool compile(ub_module_pattern *pattern, const char *text, ub_error *error)
{
    char posix[(size_t)7 * MOST_EXPRESSION_BYTES + sizeof "^()"];
    pattern->expression = malloc(sizeof *pattern->expression);
    if (pattern->expression && strlen(text) <= MOST_EXPRESSION_BYTES && translate(text, posix) &&
        regcomp(pattern->expression, posix, REG_EXTENDED | REG_NOSUB) == 0)
        return true;
    free(pattern->expression);
    return ub_bad_input(error, "the regular expression \"%.200s\" is not understood", text);
}

/* As a path, a module that a glob matches brings all modules within it. */
static void dots_to_slashes(char *text)
{
    for (char *dot = strchr(text, '.'); dot; dot = strchr(dot, '.'))
        *dot = '/';
}

static void note_words(ub_module_rules *rules, const char *text)
{
    while (*text) {
        size_t length = strspn(text, WORD_LETTERS);
        json_object_setn_new(rules->words, text, length, json_true());
        text += length ? length : 1;
    }
}

static void add_name(ub_module_rules *rules, const char *text, int order)
{
    static const char tensor[] = ".weight";
    text += strspn(text, ".");
    size_t length = strlen(text);
    if (length > strlen(tensor) && strcmp(text + length - strlen(tensor), tensor) == 0)
        length -= strlen(tensor);
    length -= length && text[length - 1] == '.';
    if (!json_object_getn(rules->names, text, length))
        json_object_setn_new(rules->names, text, length, json_integer(order));
}

bool ub_module_rules_add(ub_module_rules *rules, const char *text, bool is_expression, int number,
                         ub_error *error)
{
    if (!rules->names) {
        rules->names = json_object();
        rules->words = json_pack("{s:b, s:b}", "model", true, "layers", true);
    }
    if (!rules->names || !rules->words || !UB_LIST_RESERVE(rules->numbers, 1) ||
        !UB_LIST_RESERVE(rules->patterns, 1))
        return ub_failed(error, "out of memory");
    ub_module_pattern pattern = {.order = (int)rules->numbers.count};
    rules->numbers.items[rules->numbers.count++] = number;
    bool is_marked = strncmp(text, "re:", 3) == 0;
    note_words(rules, text);
    if (is_expression || is_marked || strpbrk(text, "\\(|^$+") || strncmp(text, ".*", 2) == 0) {
        if (!compile(&pattern, is_marked ? text + 3 : text, error))
            return false;
    } else if (!strpbrk(text, "*?[")) {
        add_name(rules, text, pattern.order);
        return true;
    } else {
        pattern.glob = strdup(text);
        if (!pattern.glob)
            return ub_failed(error, "out of memory");
        dots_to_slashes(pattern.glob);
    }
    rules->patterns.items[rules->patterns.count++] = pattern;
    return true;
}

/* Looks for the first rule that matches any spelling of one module's name. */
typedef struct {
    const ub_module_rules *rules;
    char name[NAME_BYTES];
    int first;
} search;

static void try_name(search *in)
{
    const ub_module_rules *rules = in->rules;
    for (const char *start = in->name; start; start = strchr(start, '.')) {
        start += *start == '.';
        for (const char *end = start; *end;) {
            end += 1 + strcspn(end + 1, ".");
            const json_t *order = json_object_getn(rules->names, start, (size_t)(end - start));
            if (order && json_integer_value(order) < in->first)
                in->first = (int)json_integer_value(order);
        }
    }
    char path[NAME_BYTES];
    memcpy(path, in->name, sizeof path);
    dots_to_slashes(path);
    for (uint32_t i = 0; i < rules->patterns.count && rules->patterns.items[i].order < in->first;
         i++) {
        const ub_module_pattern *pattern = rules->patterns.items + i;
        if (pattern->glob ? fnmatch(pattern->glob, path, FNM_LEADING_DIR) == 0
                          : regexec(pattern->expression, in->name, 0, NULL, 0) == 0)
            in->first = pattern->order;
    }
}

/* Whether the rules use each word of a spelling. */
static bool is_spoken(const ub_module_rules *rules, const char *spelling, size_t length)
{
    for (const char *word = spelling; word < spelling + length; word++) {
        size_t letters = strspn(word, WORD_LETTERS);
        if (letters > strspn(word, DIGITS) && !json_object_getn(rules->words, word, letters))
            return false;
        word += letters;
    }
    return true;
}

/* A part's first spelling is that of most families. Others count only if the rules use them, so
 * that a wide pattern does not match a name that this checkpoint does not have. */
static void try_spellings(search *in, const char *const *parts, size_t used)
{
    if (!*parts) {
        try_name(in);
        return;
    }
    for (const char *spelling = *parts; spelling; spelling = strchr(spelling, ' ')) {
        bool is_first = spelling == *parts;
        spelling += !is_first;
        size_t length = strcspn(spelling, " ");
        if (is_first || is_spoken(in->rules, spelling, length)) {
            int added = snprintf(in->name + used, sizeof in->name - used, "%s%.*s",
                                 used && length ? "." : "", (int)length, spelling);
            try_spellings(in, parts + 1, used + (size_t)added);
        }
    }
}

int ub_module_rules_find(const ub_module_rules *rules, const ub_model *model, int layer,
                         const ub_matrix *matrix)
{
    /* The last spelling is empty. */
    static const char roots[] = "model language_model.model model.language_model language_model "
                                "thinker.model thinker llm.model backbone transformer ";
    search in = {.rules = rules, .first = INT_MAX};
    char number[64];
    /* Where a layer has one part, a draft's experts follow its attention. */
    bool is_second =
        model->body.has_one_part_a_layer && matrix && matrix->group != UB_ATTENTION_WEIGHTS;
    snprintf(number, sizeof number, "layers.%d%s", layer,
             layer != model->layers ? ""
             : is_second            ? " mtp.layers.1"
                                    : " mtp.layers.0 mtp.0");
    if (!matrix)
        try_spellings(&in, KEYS("lm_head language_model.lm_head thinker.lm_head"), 0);
    else
        try_spellings(&in, KEYS(roots, number, matrix->block, matrix->module, matrix->name), 0);
    return in.first == INT_MAX ? -1 : rules->numbers.items[in.first];
}

void ub_module_rules_free(ub_module_rules *rules)
{
    for (uint32_t i = 0; i < rules->patterns.count; i++) {
        if (rules->patterns.items[i].expression)
            regfree(rules->patterns.items[i].expression);
        free(rules->patterns.items[i].expression);
        free(rules->patterns.items[i].glob);
    }
    free(rules->patterns.items);
    free(rules->numbers.items);
    json_decref(rules->names);
    json_decref(rules->words);
}
