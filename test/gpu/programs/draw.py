"""A graphics load through EGL and OpenGL ES, with no display: run SHAPE START SECONDS | info"""

import ctypes as c
import json
import sys
import time

egl, gl = c.CDLL("libEGL.so.1"), c.CDLL("libGLESv2.so.2")
for function in (egl.eglGetProcAddress, egl.eglCreateContext, egl.eglCreatePbufferSurface):
    function.restype = c.c_void_p

PLATFORM_DEVICE, NONE, WIDTH, HEIGHT, VERSION = 0x313F, 0x3038, 0x3057, 0x3056, 0x3098
SURFACE_TYPE, PBUFFER, RENDERABLE_TYPE, ES3, RED_SIZE = 0x3033, 1, 0x3040, 0x40, 0x3024
TRIANGLES, VERTEX_SHADER, FRAGMENT_SHADER = 4, 0x8B31, 0x8B30
SHADERS = {
    VERTEX_SHADER: b"""#version 300 es
    void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }""",
    FRAGMENT_SHADER: b"""#version 300 es
    precision highp float; out vec4 colour;
    void main() {
        float x = gl_FragCoord.x;
        for (int i = 0; i < 100; i++) x = sin(x) + gl_FragCoord.y;
        colour = vec4(x);
    }""",
}


def attributes(*values):
    return (c.c_int * (len(values) + 1))(*values, NONE)


def extension(name, result):
    return c.CFUNCTYPE(result, *[c.c_void_p] * 3)(egl.eglGetProcAddress(name))


def set_up():
    device, config, count = c.c_void_p(), c.c_void_p(), c.c_int()
    extension(b"eglQueryDevicesEXT", c.c_int)(1, c.byref(device), c.byref(count))
    get_display = extension(b"eglGetPlatformDisplayEXT", c.c_void_p)
    display = c.c_void_p(get_display(PLATFORM_DEVICE, device, None))
    assert egl.eglInitialize(display, None, None)
    wish = attributes(SURFACE_TYPE, PBUFFER, RENDERABLE_TYPE, ES3, RED_SIZE, 8)
    assert egl.eglChooseConfig(display, wish, c.byref(config), 1, c.byref(count))
    size = attributes(WIDTH, 1024, HEIGHT, 1024)
    surface = c.c_void_p(egl.eglCreatePbufferSurface(display, config, size))
    context = c.c_void_p(egl.eglCreateContext(display, config, None, attributes(VERSION, 3)))
    assert egl.eglMakeCurrent(display, surface, surface, context)

    program = gl.glCreateProgram()
    for kind, source in SHADERS.items():
        shader = gl.glCreateShader(kind)
        gl.glShaderSource(shader, 1, c.byref(c.c_char_p(source)), None)
        gl.glCompileShader(shader)
        gl.glAttachShader(program, shader)
    gl.glLinkProgram(program)
    gl.glUseProgram(program)


def draw():
    for _ in range(8):
        gl.glDrawArrays(TRIANGLES, 0, 3)
    gl.glFinish()
    assert gl.glGetError() == 0


def run(start, seconds):
    time.sleep(max(0, start - time.time()))
    progress = [(0, 0)]
    while progress[-1][0] < seconds:
        draw()
        progress.append((time.time() - start, len(progress)))
    return {"progress": progress}


set_up()
draw()
for line in sys.stdin:
    command, *words = line.split()
    print(json.dumps(run(*map(float, words[1:])) if command == "run" else {}), flush=True)
