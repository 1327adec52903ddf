// Rewrites the assemblies in a player's Managed folder.
//   Port MANAGED libraries DLL...   makes libraries built for a later Unity load in 2017.2
//   Port MANAGED game               makes the original game start Boot.Run and do nothing else
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Mono.Cecil;
using Mono.Cecil.Cil;

static class Port
{
    static readonly string[] UnityMessages =
    {
        "Awake", "OnEnable", "OnDisable", "Start", "Update", "FixedUpdate", "OnGUI", "OnApplicationQuit",
    };

    // Where a type that is sought in netstandard or the engine may be found instead.
    static readonly string[] TypeHomes =
    {
        "mscorlib.dll", "System.dll", "System.Core.dll", "System.Xml.dll", "Shim.dll",
    };

    static readonly DefaultAssemblyResolver resolver = new DefaultAssemblyResolver();
    static string managed;

    static void Main(string[] args)
    {
        managed = args[0];
        foreach (var folder in resolver.GetSearchDirectories())
        {
            resolver.RemoveSearchDirectory(folder);
        }
        resolver.AddSearchDirectory(managed);

        if (args[1] == "game")
        {
            TakeOverGame();
        }
        else
        {
            CompleteShim();
            PortLibraries(args.Skip(2));
        }
    }

    static void TakeOverGame()
    {
        var game = Read("Assembly-CSharp.dll");
        var boot = Read("Scenes.dll").GetType("Boot").Methods.Single(method => method.Name == "Run");
        foreach (var method in game.Types.SelectMany(type => type.Methods))
        {
            if (method.DeclaringType.Name == "Academy" && method.Name == "Awake")
            {
                SetBody(method, Instruction.Create(OpCodes.Call, game.ImportReference(boot)));
            }
            else if (method.HasBody && UnityMessages.Contains(method.Name))
            {
                SetBody(method);
            }
        }
        Write(game, "Assembly-CSharp.dll");
    }

    static void CompleteShim()
    {
        var shim = Read("Shim.dll");
        var methods = shim.GetType("Unity.Collections.LowLevel.Unsafe.UnsafeUtility").Methods;
        var sizeOf = methods.Single(method => method.Name == "SizeOf");
        var load = methods.Single(method => method.Name == "Load");
        var store = methods.Single(method => method.Name == "Store");
        SetBody(sizeOf, Instruction.Create(OpCodes.Sizeof, sizeOf.GenericParameters[0]));
        SetBody(
            load,
            Instruction.Create(OpCodes.Ldarg_0),
            Instruction.Create(OpCodes.Ldobj, load.GenericParameters[0]));
        SetBody(
            store,
            Instruction.Create(OpCodes.Ldarg_0),
            Instruction.Create(OpCodes.Ldarg_1),
            Instruction.Create(OpCodes.Stobj, store.GenericParameters[0]));
        Write(shim, "Shim.dll");
    }

    static void PortLibraries(IEnumerable<string> files)
    {
        var homes = TypeHomes.Select(Read).ToArray();
        var shim = Read("Shim.dll").GetType("Shim");
        foreach (var file in files)
        {
            var library = Read(file);
            UseEarlierProtobuf(library);
            RedirectTypes(library, homes);
            RedirectCalls(library, shim);
            Write(library, file);
        }
    }

    // The later protobuf library needs Span, which this engine's Mono cannot compile.
    static void UseEarlierProtobuf(ModuleDefinition library)
    {
        var reference = library.AssemblyReferences.FirstOrDefault(r => r.Name == "Google.Protobuf_Packed");
        if (reference != null)
        {
            var earlier = Read("Google.Protobuf.dll").Assembly.Name;
            reference.Name = earlier.Name;
            reference.Version = earlier.Version;
            reference.PublicKeyToken = earlier.PublicKeyToken;
        }
    }

    static void RedirectTypes(ModuleDefinition library, ModuleDefinition[] homes)
    {
        foreach (var type in library.GetTypeReferences().Where(type => !type.IsNested))
        {
            var mayBeMissing = type.Scope.Name == "netstandard" || type.Scope.Name.StartsWith("UnityEngine");
            var home = homes.FirstOrDefault(module => module.GetType(type.FullName)?.IsPublic == true);
            if (mayBeMissing && home != null)
            {
                type.Scope = ReferenceTo(home.Assembly.Name, library);
            }
        }
    }

    static AssemblyNameReference ReferenceTo(AssemblyNameDefinition assembly, ModuleDefinition library)
    {
        var reference = library.AssemblyReferences.FirstOrDefault(r => r.Name == assembly.Name);
        if (reference == null)
        {
            reference = AssemblyNameReference.Parse(assembly.FullName);
            library.AssemblyReferences.Add(reference);
        }
        return reference;
    }

    static void RedirectCalls(ModuleDefinition library, TypeDefinition shim)
    {
        var instructions = library.GetTypes()
            .SelectMany(type => type.Methods)
            .Where(method => method.HasBody)
            .SelectMany(method => method.Body.Instructions);
        foreach (var instruction in instructions)
        {
            var callee = instruction.Operand as MethodReference;
            if (callee == null || callee is MethodDefinition)
            {
                continue;
            }
            var substitute = shim.Methods.FirstOrDefault(method => StandsInFor(method, callee));
            if (substitute != null)
            {
                instruction.OpCode = OpCodes.Call;
                instruction.Operand = WithTypeArgumentsOf(callee, library.ImportReference(substitute));
            }
        }
    }

    // The first parameter's type is enough to tell the shim's overloads apart.
    static bool StandsInFor(MethodDefinition substitute, MethodReference callee)
    {
        var instance = callee.HasThis ? 1 : 0;
        return substitute.Name == $"{callee.DeclaringType.Name}_{callee.Name}"
            && substitute.Parameters.Count == instance + callee.Parameters.Count
            && substitute.HasGenericParameters == callee.IsGenericInstance
            && (!callee.HasParameters
                || substitute.Parameters[instance].ParameterType.Name == callee.Parameters[0].ParameterType.Name);
    }

    static MethodReference WithTypeArgumentsOf(MethodReference callee, MethodReference substitute)
    {
        if (!callee.IsGenericInstance)
        {
            return substitute;
        }
        var generic = new GenericInstanceMethod(substitute);
        foreach (var argument in ((GenericInstanceMethod)callee).GenericArguments)
        {
            generic.GenericArguments.Add(argument);
        }
        return generic;
    }

    static void SetBody(MethodDefinition method, params Instruction[] code)
    {
        method.Body = new MethodBody(method);
        foreach (var instruction in code)
        {
            method.Body.Instructions.Add(instruction);
        }
        method.Body.Instructions.Add(Instruction.Create(OpCodes.Ret));
    }

    // From memory, so that the file can be overwritten.
    static ModuleDefinition Read(string file) => ModuleDefinition.ReadModule(
        new MemoryStream(File.ReadAllBytes(Path.Combine(managed, file))),
        new ReaderParameters { AssemblyResolver = resolver });

    static void Write(ModuleDefinition module, string file) => module.Write(Path.Combine(managed, file));
}
