<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2" >
<model id="m" >
<listOfCompartments>
<compartment id="cell" spatialDimensions="3" size="2" constant="true"/>
</listOfCompartments>
<listOfSpecies>
<species id="x" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false" />
</listOfSpecies>
<listOfParameters>
<parameter id="k" value="0.5" constant="true" />
</listOfParameters>
<listOfRules>
<rateRule variable="x"><math xmlns="http://www.w3.org/1998/Math/MathML"> <apply> <minus/> <cn type="integer"> 1 </cn> <apply> <times/> <ci> k </ci> <ci> x </ci> </apply> </apply> </math></rateRule>
</listOfRules>
</model>
</sbml>
