/* An interpreter for a few integer instructions of PTX, so that a kernel means what its text says. */
#include <stdint.h>

typedef struct { char guard[32], name[32], operands[4][32]; } Instruction;
typedef struct {
    char entry[64];
    int parameters, length;
    struct { char name[32]; int bits; } parameter[8];
    Instruction code[64];
} Program;
typedef struct { uint64_t registers[3][32], block, width, thread; } Thread;

static int parse(const char *text, Program *program) {
    const char *at = strstr(text, ".entry"), *body = at ? strchr(at, '{') : NULL;
    if (!strstr(text, ".version") || !body || sscanf(at, ".entry %63[^( \n]", program->entry) != 1) return 0;
    while ((at = strstr(at + 1, ".param")) && at < body && program->parameters < 8) {
        int index = program->parameters++;
        if (sscanf(at, ".param .u%d %31[a-z_]", &program->parameter[index].bits, program->parameter[index].name) != 2)
            return 0;
    }
    char *copy = strndup(body + 1, strcspn(body + 1, "}")), *rest = copy, *words;
    for (char *line; program->length < 64 && (line = strsep(&rest, ";"));) {
        char *word = strtok_r(line, " ,[]\n", &words);
        if (!word || *word == '.') continue;
        Instruction *step = &program->code[program->length++];
        if (*word == '@') snprintf(step->guard, 32, "%s", word + 1), word = strtok_r(NULL, " ,[]\n", &words);
        snprintf(step->name, 32, "%s", word);
        for (int i = 0; i < 4 && (word = strtok_r(NULL, " ,[]\n", &words)); i++)
            snprintf(step->operands[i], 32, "%s", word);
    }
    free(copy);
    return 1;
}

/* Registers are %pN, %rN and %dN. */
static uint64_t *slot(Thread *thread, const char *name) {
    return &thread->registers[name[1] == 'p' ? 0 : name[1] == 'r' ? 1 : 2][atoi(name + 2) % 32];
}

static uint64_t value(Thread *thread, const char *name) {
    if (*name != '%') return strtoull(name, NULL, 0);
    if (!strcmp(name, "%ctaid.x")) return thread->block;
    if (!strcmp(name, "%ntid.x")) return thread->width;
    return !strcmp(name, "%tid.x") ? thread->thread : *slot(thread, name);
}

static int load_parameter(const Program *program, const Instruction *step, void **arguments, uint64_t *result) {
    for (int i = 0; i < program->parameters; i++) {
        int bits = program->parameter[i].bits;
        if (strcmp(program->parameter[i].name, step->operands[1]) || bits != atoi(step->name + 10)) continue;
        *result = bits == 64 ? *(uint64_t *)arguments[i] : *(uint32_t *)arguments[i];
        return 1;
    }
    return 0;
}

/* With `wrong`, a stored value has its lowest bit flipped. */
static CUresult interpret(const Program *program, Thread thread, void **arguments, int gpu, int wrong) {
    for (const Instruction *step = program->code; step < program->code + program->length; step++) {
        if (*step->guard && !value(&thread, step->guard)) continue;
#define IS(text) !strcmp(step->name, text)
#define OPERAND(index) value(&thread, step->operands[index])
        uint64_t result, a = OPERAND(1), b = OPERAND(2);
        if (IS("ret")) break;
        if (IS("st.global.u32")) {
            if (!on_gpu((void *)OPERAND(0), 4, gpu)) return CUDA_ERROR_ILLEGAL_ADDRESS;
            *(uint32_t *)OPERAND(0) = a ^ wrong;
            continue;
        }
        if (IS("ld.global.u32")) {
            if (!on_gpu((void *)a, 4, gpu)) return CUDA_ERROR_ILLEGAL_ADDRESS;
            result = *(uint32_t *)a;
        } else if (IS("ld.param.u32") || IS("ld.param.u64")) {
            if (!load_parameter(program, step, arguments, &result)) return CUDA_ERROR_INVALID_PTX;
        } else if (IS("mov.u32") || IS("cvta.to.global.u64")) result = a;
        else if (IS("mad.lo.u32")) result = (uint32_t)(a * b + OPERAND(3));
        else if (IS("mul.wide.u32")) result = a * b;
        else if (IS("add.u64")) result = a + b;
        else if (IS("setp.ge.u32")) result = a >= b;
        else return CUDA_ERROR_INVALID_PTX;
        *slot(&thread, step->operands[0]) = result;
    }
    return CUDA_SUCCESS;
}
