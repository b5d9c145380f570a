"""Atomic addition of float32, which OpenCL C lacks. NVIDIA's driver takes it as inline PTX."""

_TEMPLATE = """\
float add_{space}({space} float *place, float value)
{{
    float old;
    __asm__ volatile("atom.{ptx_space}.add.f32 %0, [%1], %2;"
        : "=f"(old) : "l"((ulong)place), "f"(value) : "memory");
    return old;
}}
"""

FLOAT_ATOMICS = {
    f"add_{space}": _TEMPLATE.format(space=space, ptx_space=ptx_space)
    for space, ptx_space in (("global", "global"), ("local", "shared"))
}
# For a sum whose old value nobody reads, no answer has to come back.
FLOAT_ATOMICS["add_blindly"] = """\
void add_blindly(global float *place, float value)
{
    __asm__ volatile("red.global.add.f32 [%0], %1;" : : "l"((ulong)place), "f"(value) : "memory");
}
"""
