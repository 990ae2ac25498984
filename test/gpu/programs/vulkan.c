/* Takes up to 6 GiB through Vulkan, says how that ended, and holds it until stdin closes. */
#include <stdio.h>
#include <vulkan/vulkan.h>

#define NVIDIA 0x10de

static VkPhysicalDevice find_gpu(void)
{
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo wish = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkInstance instance = NULL;
    VkPhysicalDevice gpus[8];
    uint32_t count = 8;
    if (vkCreateInstance(&wish, NULL, &instance) ||
        vkEnumeratePhysicalDevices(instance, &count, gpus))
        return NULL;
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        vkGetPhysicalDeviceProperties(gpus[i], &properties);
        if (properties.vendorID == NVIDIA)
            return gpus[i];
    }
    return NULL;
}

int main(void)
{
    VkPhysicalDevice gpu = find_gpu();
    const float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo wish = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue};
    VkDevice device = NULL;
    if (!gpu || vkCreateDevice(gpu, &wish, NULL, &device)) {
        fputs("no Vulkan device\n", stderr);
        return 1;
    }

    VkPhysicalDeviceMemoryProperties kinds;
    vkGetPhysicalDeviceMemoryProperties(gpu, &kinds);
    VkMemoryAllocateInfo piece = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                  .allocationSize = 256 << 20};
    while (kinds.memoryTypes[piece.memoryTypeIndex].propertyFlags !=
           VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        piece.memoryTypeIndex++;
    VkResult result = VK_SUCCESS;
    for (int i = 0; i < 24 && result == VK_SUCCESS; i++) {
        VkDeviceMemory memory = NULL;
        result = vkAllocateMemory(device, &piece, NULL, &memory);
    }
    printf("{\"status\":%d,\"total\":%llu}\n", result,
           (unsigned long long)kinds.memoryHeaps[kinds.memoryTypes[piece.memoryTypeIndex].heapIndex]
               .size);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}
