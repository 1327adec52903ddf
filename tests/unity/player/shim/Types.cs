// Types that this engine lacks. Most are only named, by profiling, GPU code or attributes.
using System;

namespace System
{
    public struct ReadOnlySpan<T>
    {
        T[] items;

        public static implicit operator ReadOnlySpan<T>(T[] array) => new ReadOnlySpan<T> { items = array };

        public int Length => items == null ? 0 : items.Length;

        public ref T this[int index]
        {
            get { return ref items[index]; }
        }
    }
}

namespace System.Runtime.CompilerServices
{
    public class IsReadOnlyAttribute : Attribute { }
}

namespace System.Runtime.Serialization
{
    public class DataContractAttribute : Attribute { }

    public class DataMemberAttribute : Attribute
    {
        public string Name { get; set; }
        public int Order { get; set; }
        public bool EmitDefaultValue { get; set; }
    }

    public class XmlObjectSerializer
    {
        public virtual void WriteObject(IO.Stream stream, object value) { }
    }
}

namespace System.Runtime.Serialization.Json
{
    public class DataContractJsonSerializerSettings
    {
        public bool UseSimpleDictionaryFormat { get; set; }
    }

    public class DataContractJsonSerializer : XmlObjectSerializer
    {
        public DataContractJsonSerializer(Type type, DataContractJsonSerializerSettings settings) { }
    }
}

namespace UnityEngine.Rendering
{
    public struct AsyncGPUReadbackRequest { }

    public static class AsyncGPUReadback { }
}

namespace UnityEngine.Experimental.Rendering
{
    public enum GraphicsFormat { }

    public enum TextureCreationFlags { }
}

namespace UnityEngine.Scripting
{
    public class AlwaysLinkAssemblyAttribute : Attribute { }
}
